# From the repository's root:
#   docker buildx build -f deploy/Dockerfile --platform linux/amd64,linux/arm64 -t NAME .

FROM --platform=$BUILDPLATFORM rust:1.95-bookworm AS build
ARG BUILDARCH TARGETARCH
RUN if [ "$TARGETARCH" != "$BUILDARCH" ]; then \
      apt-get update && apt-get install -y --no-install-recommends "crossbuild-essential-$TARGETARCH" && \
      rustup target add x86_64-unknown-linux-gnu aarch64-unknown-linux-gnu; \
    fi
WORKDIR /source
COPY . .
RUN deploy/build-static "$TARGETARCH" /image

FROM scratch AS files
COPY --from=build /image /

# deploy/build-image runs this last stage too, with a local build in place of `files`.
FROM scratch
COPY --from=files /electd /electd
COPY --from=files --chown=65532:65532 /data /data
USER 65532:65532
WORKDIR /data
EXPOSE 3888 4040 4042
ENTRYPOINT ["/electd"]
CMD ["serve"]
