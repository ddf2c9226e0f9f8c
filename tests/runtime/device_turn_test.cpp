#include "runtime/device_turn.h"

#include <gtest/gtest.h>

namespace fw {
namespace {

/// Whether a turn at the device would have to be waited for.
bool is_taken(const std::string& device) {
  bool waited = false;
  const DeviceTurn turn(device, [&] { return waited = true; });
  return waited;
}

TEST(DeviceTurn, KeepsOthersFromItsOwnDeviceWhileItLives) {
  const std::string device = "test device";
  {
    const DeviceTurn turn(device, [] { return false; });
    EXPECT_TRUE(is_taken(device));
    EXPECT_TRUE(is_taken(device)) << "one who gave up has ended the turn";
    EXPECT_FALSE(is_taken("another test device"));
  }
  EXPECT_FALSE(is_taken(device));
}

}  // namespace
}  // namespace fw
