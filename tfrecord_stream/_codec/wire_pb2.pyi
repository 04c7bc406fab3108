from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Entries(_message.Message):
    __slots__ = ["entry"]
    ENTRY_FIELD_NUMBER: _ClassVar[int]
    entry: _containers.RepeatedCompositeFieldContainer[Entry]
    def __init__(self, entry: _Optional[_Iterable[_Union[Entry, _Mapping]]] = ...) -> None: ...

class Entry(_message.Message):
    __slots__ = ["key", "value"]
    KEY_FIELD_NUMBER: _ClassVar[int]
    VALUE_FIELD_NUMBER: _ClassVar[int]
    key: str
    value: _containers.RepeatedScalarFieldContainer[bytes]
    def __init__(self, key: _Optional[str] = ..., value: _Optional[_Iterable[bytes]] = ...) -> None: ...

class Feature(_message.Message):
    __slots__ = ["floats", "integers", "strings"]
    FLOATS_FIELD_NUMBER: _ClassVar[int]
    INTEGERS_FIELD_NUMBER: _ClassVar[int]
    STRINGS_FIELD_NUMBER: _ClassVar[int]
    floats: FloatBits
    integers: Integers
    strings: Strings
    def __init__(self, strings: _Optional[_Union[Strings, _Mapping]] = ..., floats: _Optional[_Union[FloatBits, _Mapping]] = ..., integers: _Optional[_Union[Integers, _Mapping]] = ...) -> None: ...

class FloatBits(_message.Message):
    __slots__ = ["value"]
    VALUE_FIELD_NUMBER: _ClassVar[int]
    value: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, value: _Optional[_Iterable[int]] = ...) -> None: ...

class Integers(_message.Message):
    __slots__ = ["value"]
    VALUE_FIELD_NUMBER: _ClassVar[int]
    value: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, value: _Optional[_Iterable[int]] = ...) -> None: ...

class Record(_message.Message):
    __slots__ = ["feature_lists", "features"]
    FEATURES_FIELD_NUMBER: _ClassVar[int]
    FEATURE_LISTS_FIELD_NUMBER: _ClassVar[int]
    feature_lists: Entries
    features: Entries
    def __init__(self, features: _Optional[_Union[Entries, _Mapping]] = ..., feature_lists: _Optional[_Union[Entries, _Mapping]] = ...) -> None: ...

class Shape(_message.Message):
    __slots__ = ["axes", "is_unknown"]
    class Axis(_message.Message):
        __slots__ = ["size"]
        SIZE_FIELD_NUMBER: _ClassVar[int]
        size: int
        def __init__(self, size: _Optional[int] = ...) -> None: ...
    AXES_FIELD_NUMBER: _ClassVar[int]
    IS_UNKNOWN_FIELD_NUMBER: _ClassVar[int]
    axes: _containers.RepeatedCompositeFieldContainer[Shape.Axis]
    is_unknown: bool
    def __init__(self, axes: _Optional[_Iterable[_Union[Shape.Axis, _Mapping]]] = ..., is_unknown: bool = ...) -> None: ...

class Steps(_message.Message):
    __slots__ = ["feature"]
    FEATURE_FIELD_NUMBER: _ClassVar[int]
    feature: _containers.RepeatedScalarFieldContainer[bytes]
    def __init__(self, feature: _Optional[_Iterable[bytes]] = ...) -> None: ...

class Strings(_message.Message):
    __slots__ = ["value"]
    VALUE_FIELD_NUMBER: _ClassVar[int]
    value: _containers.RepeatedScalarFieldContainer[bytes]
    def __init__(self, value: _Optional[_Iterable[bytes]] = ...) -> None: ...

class Tensor(_message.Message):
    __slots__ = ["bools", "complex128_bits", "complex64_bits", "content", "double_bits", "dtype", "float_bits", "half_bits", "int64s", "shape", "small_integers", "strings", "uint32s", "uint64s"]
    BOOLS_FIELD_NUMBER: _ClassVar[int]
    COMPLEX128_BITS_FIELD_NUMBER: _ClassVar[int]
    COMPLEX64_BITS_FIELD_NUMBER: _ClassVar[int]
    CONTENT_FIELD_NUMBER: _ClassVar[int]
    DOUBLE_BITS_FIELD_NUMBER: _ClassVar[int]
    DTYPE_FIELD_NUMBER: _ClassVar[int]
    FLOAT_BITS_FIELD_NUMBER: _ClassVar[int]
    HALF_BITS_FIELD_NUMBER: _ClassVar[int]
    INT64S_FIELD_NUMBER: _ClassVar[int]
    SHAPE_FIELD_NUMBER: _ClassVar[int]
    SMALL_INTEGERS_FIELD_NUMBER: _ClassVar[int]
    STRINGS_FIELD_NUMBER: _ClassVar[int]
    UINT32S_FIELD_NUMBER: _ClassVar[int]
    UINT64S_FIELD_NUMBER: _ClassVar[int]
    bools: _containers.RepeatedScalarFieldContainer[bool]
    complex128_bits: _containers.RepeatedScalarFieldContainer[int]
    complex64_bits: _containers.RepeatedScalarFieldContainer[int]
    content: bytes
    double_bits: _containers.RepeatedScalarFieldContainer[int]
    dtype: int
    float_bits: _containers.RepeatedScalarFieldContainer[int]
    half_bits: _containers.RepeatedScalarFieldContainer[int]
    int64s: _containers.RepeatedScalarFieldContainer[int]
    shape: Shape
    small_integers: _containers.RepeatedScalarFieldContainer[int]
    strings: _containers.RepeatedScalarFieldContainer[bytes]
    uint32s: _containers.RepeatedScalarFieldContainer[int]
    uint64s: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, dtype: _Optional[int] = ..., shape: _Optional[_Union[Shape, _Mapping]] = ..., content: _Optional[bytes] = ..., float_bits: _Optional[_Iterable[int]] = ..., double_bits: _Optional[_Iterable[int]] = ..., small_integers: _Optional[_Iterable[int]] = ..., strings: _Optional[_Iterable[bytes]] = ..., complex64_bits: _Optional[_Iterable[int]] = ..., int64s: _Optional[_Iterable[int]] = ..., bools: _Optional[_Iterable[bool]] = ..., complex128_bits: _Optional[_Iterable[int]] = ..., half_bits: _Optional[_Iterable[int]] = ..., uint32s: _Optional[_Iterable[int]] = ..., uint64s: _Optional[_Iterable[int]] = ...) -> None: ...
