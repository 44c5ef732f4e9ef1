// What Highway's dispatch needs from libhwy, for the portable wheel.
//
// conda-forge's libhwy needs the libgcc_s of GCC 12, which RHEL 8 and 9 lack, so the wheel cannot carry it. The rest of
// Highway is in its headers.
#include <hwy/targets.h>

#include <cstdint>

namespace hwy {

// The features of each target are those of HWY_TARGET_STR in <hwy/ops/set_macros-inl.h>.
std::int64_t SupportedTargets() {
  __builtin_cpu_init();
  std::int64_t targets = HWY_SCALAR | HWY_EMU128 | HWY_SSE2;
  if (__builtin_cpu_supports("ssse3")) targets |= HWY_SSSE3;
  if (!__builtin_cpu_supports("aes") || !__builtin_cpu_supports("pclmul")) return targets;
  if (__builtin_cpu_supports("x86-64-v2")) targets |= HWY_SSE4;
  if (__builtin_cpu_supports("x86-64-v3")) targets |= HWY_AVX2;
  if (__builtin_cpu_supports("x86-64-v4")) targets |= HWY_AVX3;
  return targets;
}

ChosenTarget& GetChosenTarget() {
  static ChosenTarget chosen;
  return chosen;
}

}  // namespace hwy
