"""Gathers the files that an environment's workload needs: models, inputs and the user's scripts."""

import os
from dataclasses import dataclass, replace
from pathlib import Path

from matrix.errors import MatrixError
from matrix.machine.file_set import FileSet, file_set_of
from matrix.spec.environment import Environment, errors_at_key
from matrix.spec.inputs import LATEST_GENERATOR, InputFeed
from matrix.spec.load import Spec
from matrix.workload import shapes
from matrix.workload.input_generator import InputGenerator
from matrix.workload.inputs import InputFiles, implied_inputs, make_inputs
from matrix.workload.model import ModelFile, load_model
from matrix.workload.npm import fetch_library
from matrix.workload.precision import convert_to_precision
from matrix.workload.program_folder import folder_to_send, script_path
from matrix.workload.stack_sampler import stack_sampler


@dataclass(frozen=True, eq=False)
class StreamFiles:
    """The model and the inputs that one stream runs."""

    model: ModelFile
    inputs: InputFiles


@dataclass(frozen=True)
class WorkFiles:
    """All the files that one environment needs to run its workload."""

    # For each replica (a worker process), the files of each stream (a loop of inferences in that
    # process). A command may have no streams.
    replicas: tuple[tuple[StreamFiles, ...], ...]
    scripts: dict[str, FileSet]
    # A browser engine's library.
    npm: FileSet | None = None
    # The inputs for the compile step, if they differ from the timed inputs.
    compile_inputs: FileSet | None = None
    # A program's folder, if the environment cannot access the original.
    folder: FileSet | None = None
    # The executable that samples Python stacks, if the work runs the user's Python code.
    stack_sampler: FileSet | None = None

    @property
    def streams(self) -> list[StreamFiles]:
        return [stream for streams in self.replicas for stream in streams]

    @property
    def file_sets(self) -> list[FileSet]:
        data = [
            file_set
            for stream in self.streams
            for file_set in (stream.model.files, stream.inputs.files)
        ]
        others = filter(None, [self.npm, self.compile_inputs, self.folder, self.stack_sampler])
        return list(dict.fromkeys([*data, *self.scripts.values(), *others]))


class WorkFilesBuilder:
    """Builds WorkFiles, and creates each distinct set of inputs only once for all environments."""

    def __init__(
        self, seed: int, export: str | None = None, version: int = LATEST_GENERATOR
    ) -> None:
        """`export` is the ONNX export whose inputs are also used for models with positional
        inputs.
        """
        self._generator = InputGenerator(seed, version)
        self._export = export
        self._stream_cache: dict[str, StreamFiles] = {}
        self._inputs: dict[str, InputFiles] = {}
        self._scripts: dict[str, FileSet] = {}

    @classmethod
    def files_for(cls, spec: Spec) -> "WorkFilesBuilder":
        return cls(spec.run.seed, spec.export, spec.run.input_generator)

    def _with_export_graph(self, model: ModelFile) -> ModelFile:
        """Returns the model with its export's inputs and nodes, unless the model declares other
        inputs.
        """
        if not (self._export and model.format.takes_inputs_in_order):
            return model
        export = load_model(self._export)
        if model.inputs is not None and not shapes.inputs_are_compatible(
            model.inputs, export.inputs or ()
        ):
            return model
        return replace(model, inputs=export.inputs, nodes=export.nodes, original=export.files)

    def _stream_files(
        self, environment: Environment, reference: str, is_main_model: bool
    ) -> StreamFiles:
        settings = environment.settings
        feeds = settings.inputs if is_main_model else (InputFeed(),)
        # A preprocessing stage takes the bytes of an image file, such as a JPEG, not a tensor.
        encoded = bool(settings.stages and "preprocess" in settings.stages.steps)
        key = repr((reference, is_main_model, feeds, encoded, settings.precision, settings.engine))
        if key not in self._stream_cache:
            with errors_at_key(environment, "model"):
                model = load_model(reference)
                model = self._with_export_graph(model) if is_main_model else model
            if (inputs_key := repr((model.inputs, feeds, encoded))) not in self._inputs:
                with errors_at_key(environment, "inputs"):
                    declared = implied_inputs(feeds) if model.inputs is None else model.inputs
                    self._inputs[inputs_key] = make_inputs(
                        declared, feeds, self._generator, encoded
                    )
            with errors_at_key(environment, "precision"):
                model = convert_to_precision(model, settings, self._generator)
            self._stream_cache[key] = StreamFiles(model, self._inputs[inputs_key])
        return self._stream_cache[key]

    def make(self, environment: Environment) -> WorkFiles:
        settings = environment.settings
        main_model = settings.model or settings.streams[0] or settings.replicas[0]
        replicas = tuple(
            tuple(
                # `inputs` describes the main model. Other models get default inputs.
                self._stream_files(environment, reference, is_main_model=reference == main_model)
                for stream in settings.streams
                if (reference := stream or replica or main_model)
            )
            for replica in settings.replicas
        )
        steps = settings.stages.steps.values() if settings.stages else ()
        paths = [
            *([settings.setup] if settings.setup else []),
            *([settings.artifacts] if settings.artifacts else []),
            *(step.rpartition(":")[0] for step in steps if ":" in step),
            *(settings.command.files if settings.command else ()),
            *filter(os.path.isfile, settings.custom_ops),
            *(filter(os.path.isfile, [script_path(settings.program)]) if settings.program else ()),
            *filter(None, [settings.program.stdin] if settings.program else ()),
        ]
        for path in set(paths) - self._scripts.keys():
            try:
                self._scripts[path] = file_set_of(Path(path))
            except OSError as error:
                raise MatrixError(f"cannot read {error.filename}: {error.strerror}.") from error
        npm = compile_inputs = None
        if settings.in_browser and (library := settings.runtime.npm_library(settings)):
            pinned = settings.engine in environment.flat_settings
            with errors_at_key(environment, settings.engine if pinned else "engine"):
                npm = fetch_library(library)
        if settings.compile and (feeds := settings.compile.inputs):
            with errors_at_key(environment, "compile.inputs"):
                declared = replicas[0][0].model.inputs or ()
                compile_inputs = make_inputs(declared, feeds, self._generator, False).files
        folder = None
        if settings.application and not environment.launcher.shares_local_system(settings):
            with errors_at_key(environment, "server" if settings.server else "program"):
                folder = folder_to_send(
                    settings.application, may_be_in_image=settings.uses_user_image
                )
        scripts = {path: self._scripts[path] for path in paths}
        sampler = stack_sampler() if settings.runs_user_python else None
        return WorkFiles(replicas, scripts, npm, compile_inputs, folder, sampler)
