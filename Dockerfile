# The full image has a compiler, for Faust, which has no wheel for Linux arm64.
FROM python:3.13 AS build
# Such as msk, for Amazon MSK's IAM: docker build --build-arg EXTRAS=msk
ARG EXTRAS
WORKDIR /source
COPY . .
RUN python -m venv /opt/fiscalstream \
    && /opt/fiscalstream/bin/pip install --no-cache-dir --constraint constraints.txt ".${EXTRAS:+[$EXTRAS]}"

FROM python:3.13-slim
RUN useradd --uid 10001 --no-create-home fiscalstream \
    && install -d -o fiscalstream -m 700 /data /archive
COPY --from=build /opt/fiscalstream /opt/fiscalstream
ENV PATH=/opt/fiscalstream/bin:$PATH
# By number, so that Kubernetes can tell that it is not root.
USER 10001
WORKDIR /data
EXPOSE 8080 6066 8090
ENTRYPOINT ["fiscalstream"]
CMD ["--help"]
