# The client image, with this package added.
ARG CLIENT_IMAGE=fedskew-client:cpu
FROM ${CLIENT_IMAGE}
ARG PACKAGE_INDEX=
USER root
COPY . /plugin
# The constraints keep the plug-in from changing a version that fedskew was tested with.
RUN --mount=type=secret,id=build-ca with-index uv pip install -c /opt/constraints.txt /plugin
USER 10001
