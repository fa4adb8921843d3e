"""Compares the stored responses of two servers, request by request."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from matrix.compare import outputs
from matrix.compare.responses.field_changes import FieldChange, compare_field
from matrix.compare.responses.fields import BODY, FieldValues, split_into_fields
from matrix.compare.summary import Agreement
from matrix.results.samples import RecordedLaunch, StoredResponse

# The first and the last launches are compared, because a value may change only slowly.
_LAUNCHES_AT_EACH_END = 3
_MAX_IGNORED_FIELDS = 50
# Returns the stored body of a response, or None if the run folder does not have it.
ReadBody = Callable[[StoredResponse], bytes | None]


@dataclass(frozen=True)
class AnsweringSide:
    """The launches of one side, and the way to read their responses."""

    launches: Sequence[RecordedLaunch]
    read_body: ReadBody

    @property
    def answering_launches(self) -> list[RecordedLaunch]:
        launches = [launch for launch in self.launches if launch.responses]
        del launches[_LAUNCHES_AT_EACH_END:-_LAUNCHES_AT_EACH_END]
        return launches

    def responses_to(self, request: int) -> list[StoredResponse]:
        """Returns the distinct responses that have the side's usual status."""
        responses = [
            response
            for launch in self.answering_launches
            for response in launch.responses
            if response.request == request
        ]
        statuses = Counter(response.status for response in responses)
        usual = max(statuses, key=statuses.__getitem__, default=None)
        return list({r.body: r for r in responses if r.status == usual}.values())


@dataclass
class _RequestResult:
    """What the comparison of the responses to one request found."""

    difference: str = ""
    # The relative error of the difference, if a larger tolerance would accept the difference.
    difference_error: float | None = None
    unchecked: str = ""
    ignored: list[str] = field(default_factory=list)
    errors: list[float] = field(default_factory=list)


def _read_fields(side: AnsweringSide, responses: list[StoredResponse]) -> list[FieldValues] | str:
    """Returns the fields of each response, or the reason why they cannot be read."""
    fields = []
    for response in responses:
        if (body := side.read_body(response)) is None:
            return "the responses were not kept"
        if len(body) < response.size:
            return "a response is too long to be compared"
        fields.append(split_into_fields(body, response.content_type))
    return fields


def _compare_bodies(
    old: list[FieldValues], new: list[FieldValues], tolerance: float
) -> _RequestResult:
    changes: list[tuple[str, FieldChange]] = []
    has_compared_values = False
    for key in dict.fromkeys(key for fields in (*old, *new) for key in fields):
        before, after = ([fields.get(key, ()) for fields in side] for side in (old, new))
        change = compare_field(key, before, after, tolerance)
        changes.append((key.path or BODY, change))
        has_compared_values |= change.is_compared and key.kind != "structure"
    result = _RequestResult(
        ignored=list(dict.fromkeys(path for path, change in changes if change.is_ignored)),
        errors=[change.error for _, change in changes if change.error is not None],
    )
    if differing := [(path, change) for path, change in changes if change.text]:
        # A change that no tolerance covers comes first, and then the largest error.
        path, change = max(differing, key=lambda entry: entry[1].error or float("inf"))
        others = len({path for path, _ in differing}) - 1
        suffix = f", and {others:,} more field{'s differ' if others > 1 else ' differs'}"
        result.difference = f"{path} {change.text}{suffix if others else ''}"
        result.difference_error = change.error
    elif result.ignored and not has_compared_values:
        result.unchecked = "all values in a response vary between launches of one side"
    return result


def _compare_request(
    baseline: AnsweringSide, candidate: AnsweringSide, request: int, tolerance: float
) -> _RequestResult:
    old, new = baseline.responses_to(request), candidate.responses_to(request)
    if not (old and new):
        return _RequestResult(unchecked="one side has no stored response to a request")
    if old[0].status != new[0].status:
        return _RequestResult(f"the status is {new[0].status} instead of {old[0].status}")
    if len({(response.body, response.size) for response in (*old, *new)}) == 1:
        return _RequestResult()
    before, after = _read_fields(baseline, old), _read_fields(candidate, new)
    if isinstance(before, str) or isinstance(after, str):
        return _RequestResult(unchecked=before if isinstance(before, str) else str(after))
    result = _compare_bodies(before, after, tolerance)
    if result.difference and max(len(s.answering_launches) for s in (baseline, candidate)) < 2:
        return _RequestResult(unchecked="one launch cannot show which fields vary between launches")
    return result


def compare_responses(
    baseline: AnsweringSide, candidate: AnsweringSide, labels: Sequence[str], tolerance: float
) -> Agreement:
    """Compares the statuses and the bodies. `labels` names the requests in order."""
    requests = {
        response.request
        for side in (baseline, candidate)
        for launch in side.launches
        for response in launch.responses
    }
    results = {n: _compare_request(baseline, candidate, n, tolerance) for n in sorted(requests)}
    ignored = dict.fromkeys(path for result in results.values() for path in result.ignored)
    error = max((error for result in results.values() for error in result.errors), default=None)
    agreement = Agreement(
        outputs="match",
        ignored=list(ignored)[:_MAX_IGNORED_FIELDS],
        error=error,
        allowed=None if error is None else tolerance,
    )
    if differing := [n for n in results if results[n].difference]:
        request = max(differing, key=lambda n: results[n].difference_error or float("inf"))
        worst = results[request]
        label = "".join(labels[request : request + 1])
        name = label if labels.count(label) == 1 else f"request {request + 1}"
        agreement.outputs = "differ"
        agreement.detail = f"in the response to {name}, {worst.difference}"
        agreement.accept = outputs.accepting_line(worst.difference_error)
        agreement.bodies = [side.responses_to(request)[0].body for side in (baseline, candidate)]
    elif reasons := [result.unchecked for result in results.values() if result.unchecked]:
        agreement.outputs, agreement.detail = "unchecked", reasons[0]
    return agreement
