# From the root of the checkout: docker build -f deploy/Dockerfile -t railyard .
ARG BUILD_IMAGE=nvidia/cuda:13.0.0-devel-ubuntu24.04
# Any Ubuntu 24.04 image. For GPU memory over EFA, choose one with AWS's libfabric, which is built with CUDA.
ARG RUNTIME_IMAGE=ubuntu:24.04

FROM ${BUILD_IMAGE} AS build
WORKDIR /src
COPY tools/packages.txt tools/
RUN apt-get update \
 && awk '$1 == "build" { print $2 }' tools/packages.txt | xargs apt-get install -y --no-install-recommends
COPY . .
RUN cmake -B /build -G Ninja -DCMAKE_BUILD_TYPE=Release \
 && cmake --build /build --target railyard_command

FROM ${RUNTIME_IMAGE}
RUN apt-get update \
 && apt-get install -y --no-install-recommends \
      libfmt9 libhwy1 libgcrypt20 libisal2 libpugixml1v5 libsodium23 libfabric1 ibverbs-providers ucx-utils \
 && rm -rf /var/lib/apt/lists/*
COPY --from=build /build/bin/railyard /usr/local/bin/
# The CUDA runtime is linked in. NVIDIA's container toolkit adds the driver to a container that is given a GPU.
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
USER 65532:65532
WORKDIR /tmp
ENTRYPOINT ["railyard"]
