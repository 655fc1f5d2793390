# From the repository's root: docker build --file deploy/Dockerfile --tag sprocket .

FROM rust:1.95-slim-bookworm AS build
WORKDIR /source
COPY Cargo.toml Cargo.lock ./
COPY crates crates
RUN cargo install --locked --path crates/sprocket --root /out

FROM debian:bookworm-slim
RUN useradd --uid 10911 --home-dir /var/lib/sprocket --create-home sprocket
COPY --from=build /out/bin/sprocket /usr/local/bin/
USER 10911
WORKDIR /var/lib/sprocket
VOLUME /var/lib/sprocket
ENV HOME=/var/lib/sprocket SPROCKET_BIND_ADDRESS=0.0.0.0
EXPOSE 8081 9876 10909 10910 10911
ENTRYPOINT ["sprocket"]
CMD ["serve"]
