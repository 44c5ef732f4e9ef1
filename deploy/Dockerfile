# From the root of the checkout:
#   docker build -f deploy/Dockerfile -t railyard .                    # InfiniBand, RoCE and TCP
#   docker build -f deploy/Dockerfile -t railyard-efa --target efa .   # AWS EFA

# A build with CUDA 12 runs on NVIDIA drivers from 535 on. One with CUDA 13 needs 580.
ARG BUILD_IMAGE=nvidia/cuda:12.8.1-devel-ubuntu24.04
# Any Ubuntu 24.04 image.
ARG RUNTIME_IMAGE=ubuntu:24.04

FROM ${BUILD_IMAGE} AS build
WORKDIR /src
COPY tools/packages.txt tools/
RUN apt-get update \
 && awk '$1 == "build" { print $2 }' tools/packages.txt | xargs apt-get install -y --no-install-recommends
COPY . .
RUN cmake -B /build -G Ninja -DCMAKE_BUILD_TYPE=Release \
 && cmake --build /build --target railyard_command

FROM ${RUNTIME_IMAGE} AS common
USER root
RUN apt-get update \
 && apt-get install -y --no-install-recommends libfmt9 libhwy1 libgcrypt20 libisal2 libpugixml1v5 libsodium23 \
 && rm -rf /var/lib/apt/lists/*
COPY --from=build /build/bin/railyard /usr/local/bin/
# The CUDA runtime is linked in. NVIDIA's container toolkit adds the driver to a container that is given a GPU.
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
WORKDIR /tmp
ENTRYPOINT ["railyard"]

# Ubuntu's libfabric cannot reach GPU memory, so this image has AWS's, with the rdma-core that goes with it.
FROM common AS efa
ARG EFA_INSTALLER_VERSION=1.50.0
RUN export DEBIAN_FRONTEND=noninteractive \
 && apt-get update \
 && apt-get install -y --no-install-recommends ca-certificates curl \
 && curl -fsSL -o installer.tar.gz \
      "https://efa-installer.amazonaws.com/aws-efa-installer-${EFA_INSTALLER_VERSION}.tar.gz" \
 && tar -xf installer.tar.gz \
 && (cd aws-efa-installer && ./efa_installer.sh -y --skip-kmod --skip-limit-conf --no-verify) \
 && rm -rf installer.tar.gz aws-efa-installer /var/lib/apt/lists/*
# libfabric loads the CUDA runtime by this name, and offers no GPUDirect if that fails.
COPY --from=build /usr/local/cuda/lib64/libcudart.so /opt/amazon/efa/lib/libcudart.so
ENV LD_LIBRARY_PATH=/opt/amazon/efa/lib
USER 65532:65532

# libibverbs finds no device without its providers. perftest has ib_write_bw, and ucx-utils has ucx_perftest.
FROM common AS rdma
RUN apt-get update \
 && apt-get install -y --no-install-recommends libibverbs1 ibverbs-providers libfabric1 perftest ucx-utils \
 && rm -rf /var/lib/apt/lists/*
USER 65532:65532
