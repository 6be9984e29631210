# From the repository's root: docker build -f deploy/Dockerfile -t steadycat .
FROM rust:1.100-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo build --release --locked --package steadycat

FROM debian:bookworm-slim
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates && rm -rf /var/lib/apt/lists/* \
    && useradd --system --create-home --home-dir /data steadycat
COPY --from=build /src/target/release/steadycat /usr/local/bin/
USER steadycat
WORKDIR /data
VOLUME /data
ENV STEADYCAT_LISTEN=0.0.0.0:8080
EXPOSE 8080
ENTRYPOINT ["steadycat"]
CMD ["serve"]
