// Stands in for MACA's header. The numbers are arbitrary, so that any that the product assumed would be wrong.
#pragma once

enum mcDeviceAttribute_t {
  mcDeviceAttributeWarpSize = 301,
  mcDeviceAttributeComputeCapabilityMajor,
  mcDeviceAttributeComputeCapabilityMinor,
  mcDeviceAttributeL2CacheSize,
  mcDeviceAttributeMultiProcessorCount,
  mcDeviceAttributeMaxSharedMemoryPerBlock,
};

enum mcStreamCaptureMode { mcStreamCaptureModeThreadLocal = 41 };
