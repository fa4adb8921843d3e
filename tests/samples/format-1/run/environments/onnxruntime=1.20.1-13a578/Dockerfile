FROM bookworm:python AS foundation
LABEL io.repro-matrix=build
USER root
COPY step.sh conda_install.py ca.pem /opt/matrix/
RUN ["sh", "/opt/matrix/step.sh", "tools"]
RUN ["sh", "/opt/matrix/step.sh", "python", "any", ""]
ENV PATH=/opt/matrix/env/bin:$PATH
RUN ["sh", "/opt/matrix/step.sh", "runtime", "numpy", "numpy"]

FROM foundation
RUN ["sh", "/opt/matrix/step.sh", "runtime", "onnxruntime", "--only-binary", "onnxruntime", "onnxruntime==1.20.1.*", "numpy"]
