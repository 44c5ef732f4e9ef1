// The release that these headers belong to. railyard::version() gives that of the library in use.
#pragma once

// The build reads the project's version from these three lines.
#define RAILYARD_VERSION_MAJOR 0
#define RAILYARD_VERSION_MINOR 2
#define RAILYARD_VERSION_PATCH 0

/// True if the headers are of this release or a later one. It can be used in `#if`.
#define RAILYARD_VERSION_AT_LEAST(major, minor, patch)                                          \
  (RAILYARD_VERSION_MAJOR * 1000000 + RAILYARD_VERSION_MINOR * 1000 + RAILYARD_VERSION_PATCH >= \
   (major)*1000000 + (minor)*1000 + (patch))
