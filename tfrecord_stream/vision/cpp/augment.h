// Makes the edits that _augment.py has drawn for an image.
#pragma once

#include "planes.h"

namespace tfs::vision {

// As `Kind` in _edits.py, which describes the arguments.
enum class EditKind {
  kNone, kAutoContrast, kEqualize, kPosterize, kSolarize, kSolarizeAdd, kBrightness, kContrast,
  kSaturation, kSharpness, kHue, kBlur, kWarp, kErase,
};

struct Edit {
  double kind;
  double arguments[8];
};

// For one thread at a time.
class Augmenter {
 public:
  // In place. Alpha only follows a warp. Throws std::invalid_argument.
  void run(uint8_t* pixels, Size size, int channels, const Edit* edits, size_t count);

 private:
  void make(EditKind kind, const double* arguments);
  void edit_channel(EditKind kind, double argument, uint8_t* values, uint8_t* base);

  Planes image_, scratch_;
};

}  // namespace tfs::vision
