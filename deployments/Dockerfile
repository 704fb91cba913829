# From the root of a git clone, which gives the binary its version:
#
#   docker build -f deployments/Dockerfile -t sluice .

FROM --platform=$BUILDPLATFORM golang:1.26 AS build
ARG TARGETOS TARGETARCH
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
RUN CGO_ENABLED=0 GOOS=$TARGETOS GOARCH=$TARGETARCH go build -trimpath -ldflags='-s -w' -o /out/sluice ./cmd/sluice \
    && mkdir /out/data

FROM scratch
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /out/sluice /usr/local/bin/
COPY --from=build --chown=65532:65532 /out/data /data
USER 65532:65532
# A variable would win over a config file, so the image sets only where clients come in.
# The spool's default folder, sluice-data, is then on the volume.
ENV PATH=/usr/local/bin SLUICE_MQTT=:1883 SLUICE_HTTP=:8080
WORKDIR /data
VOLUME /data
EXPOSE 1883 8080
HEALTHCHECK --interval=10s --timeout=5s --start-period=1m CMD ["sluice", "ready"]
ENTRYPOINT ["sluice"]
CMD ["serve"]
