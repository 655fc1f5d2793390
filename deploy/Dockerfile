# From the repository's root: docker build --file deploy/Dockerfile --tag sprocket .
# deploy/package uses the last stage too, with a directory in place of the first.

FROM rust:1.95-slim-bookworm AS build
RUN apt-get update && apt-get install --yes --no-install-recommends git jq tzdata
WORKDIR /source
COPY . .
# To name the commit, git needs the references alone and a directory for objects.
RUN mkdir -p .git/objects \
    && cargo build --release --locked --bin sprocket \
    && deploy/notices >target/THIRD-PARTY-NOTICES \
    && deploy/image-files target/release/sprocket target/THIRD-PARTY-NOTICES /image

FROM scratch
COPY --from=build /image/root /
COPY --from=build --chown=10911:10911 /image/owned /var/lib
USER 10911:10911
WORKDIR /var/lib/sprocket
VOLUME /var/lib/sprocket
ENV PATH=/usr/bin HOME=/var/lib/sprocket SPROCKET_BIND_ADDRESS=0.0.0.0
EXPOSE 8081 9876 10909 10910 10911
LABEL org.opencontainers.image.title=Sprocket
ENTRYPOINT ["/usr/bin/sprocket"]
CMD ["serve"]
