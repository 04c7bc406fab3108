# Builds the extensions with MinGW. windows.sh passes the variables in capitals.
compiler := x86_64-w64-mingw32-g++-posix
# Pedantic, since MSVC has none of the extensions of GCC.
# MinGW's GCC does not align the stack for AVX, so no vector move may need that.
flags := -std=c++17 $(LEVEL) -Wall -Wextra -Wpedantic -Werror -DNDEBUG -DMS_WIN64 -DTFS_LIBDEFLATE $(INCLUDES) \
  -Wa,-mbig-obj,-muse-unaligned-vector-move
objects = $(patsubst %.cpp,$(OUT)/%.o,$(wildcard tfrecord_stream/$(1)/cpp/*.cpp))

all: $(OUT)/_codec.pyd $(OUT)/vision.pyd
$(OUT)/_codec.pyd: $(call objects,_codec)
$(OUT)/vision.pyd: $(call objects,vision) $(PYTHON)/Library/lib/jpeg.lib $(PYTHON)/Library/lib/deflate.lib

$(OUT)/%.pyd:
	$(compiler) -shared -static -s $^ $(PYTHON)/python$(VERSION).dll -o $@

$(OUT)/%.o: %.cpp $(firstword $(MAKEFILE_LIST))
	mkdir -p $(@D)
	$(compiler) $(flags) -MMD -MP -c $< -o $@

-include $(wildcard $(OUT)/tfrecord_stream/*/cpp/*.d)
