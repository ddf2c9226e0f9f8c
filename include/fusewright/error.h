#pragma once

#include <stdexcept>

namespace fusewright {

/// The base of everything that Fusewright throws.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// A wrong shape, value or file. Python sees a ValueError.
class ValueError : public Error {
 public:
  using Error::Error;
};

/// An index that a kernel read from memory is out of range. Python sees an IndexRangeError, which is both an IndexError
/// and a ValueError.
class IndexError : public ValueError {
 public:
  using ValueError::ValueError;
};

/// A wrong element type or kind of argument. Python sees a TypeError.
class TypeError : public Error {
 public:
  using Error::Error;
};

/// A device, library or compiler is missing or has failed. Python sees a RuntimeError.
class BackendError : public Error {
 public:
  using Error::Error;
};

/// A broken invariant: a bug in Fusewright.
class InternalError : public Error {
 public:
  using Error::Error;
};

/// The caller asked to stop before any kernel was ready. Python sees a KeyboardInterrupt.
class Interrupted : public Error {
 public:
  using Error::Error;
};

}  // namespace fusewright
