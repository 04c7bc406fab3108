"""Declares messages in a few words, without protoc."""

import itertools
import re

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

from tfrecord_stream._codec import example_pb2

Field = descriptor_pb2.FieldDescriptorProto
_numbers = itertools.count()


def declare(text, syntax="proto2", enums=None):
    """Lines such as `Track: int32 id=1, repeated State states=3, oneof.a bool b=4`.

    A field may also have `[default]`, or the type `map<string,int32>` or `group<Name>`.
    """
    file = descriptor_pb2.FileDescriptorProto(name=f"{next(_numbers)}.proto", syntax=syntax)
    if syntax == "editions":
        file.edition = descriptor_pb2.EDITION_2023
    file.dependency.append(example_pb2.DESCRIPTOR.name)
    for name, values in (enums or {}).items():
        added = file.enum_type.add(name=name)
        for number in values:
            added.value.add(name=f"{name}_{abs(number)}", number=number)
        if syntax == "editions" and name.startswith("Closed"):
            added.options.features.enum_type = descriptor_pb2.FeatureSet.CLOSED

    def set_type(field, kind):
        if group := re.fullmatch(r"group<(\w+)>", kind):
            field.type, field.type_name = Field.TYPE_GROUP, f".{group[1]}"
            if syntax == "editions":
                field.type = Field.TYPE_MESSAGE
                field.options.features.message_encoding = descriptor_pb2.FeatureSet.DELIMITED
        elif kind.islower() and "." not in kind:
            field.type = getattr(Field, f"TYPE_{kind.upper()}")
        else:
            field.type = Field.TYPE_ENUM if kind in (enums or ()) else Field.TYPE_MESSAGE
            field.type_name = f".{kind}"

    for name, fields in re.findall(r"^\s*(\w+):(.*(?:\n(?!\s*\w+:).*)*)", text, re.MULTILINE):
        message, oneofs = file.message_type.add(name=name), []
        for label, kind, own, number, default in re.findall(
            r"(repeated |oneof\.\w+ )?([\w.]+(?:<[\w,.]+>)?) (\w+)=(\d+)(?: \[(.*?)\])?", fields
        ):
            field = message.field.add(name=own, number=int(number), label=Field.LABEL_OPTIONAL)
            if default:
                field.default_value = default
            if label.startswith("oneof"):
                oneofs += [label] * (label not in oneofs)
                field.oneof_index = oneofs.index(label)
            if pair := re.fullmatch(r"map<(\w+),([\w.]+)>", kind):
                entry = message.nested_type.add(name=f"{own.capitalize()}Entry")
                entry.options.map_entry, kind, label = True, f"{name}.{entry.name}", "repeated "
                for place, part in enumerate(("key", "value"), 1):
                    added = entry.field.add(name=part, number=place, label=Field.LABEL_OPTIONAL)
                    set_type(added, pair[place])
            if label == "repeated ":
                field.label = Field.LABEL_REPEATED
            set_type(field, kind)
        for oneof in oneofs:
            message.oneof_decl.add(name=oneof.strip().replace(".", "_"))
    pool = descriptor_pool.DescriptorPool()
    pool.AddSerializedFile(example_pb2.DESCRIPTOR.serialized_pb)
    described = pool.AddSerializedFile(file.SerializeToString()).message_types_by_name
    return {name: message_factory.GetMessageClass(each) for name, each in described.items()}


# The field numbers of the Waymo Open Motion Dataset's scenario.proto and map.proto.
WAYMO = """
    Scenario: repeated double timestamps_seconds=1, repeated Track tracks=2,
        repeated int32 objects_of_interest=4, string scenario_id=5, int32 sdc_track_index=6,
        repeated MapFeature map_features=8, int32 current_time_index=10
    Track: int32 id=1, ObjectType object_type=2, repeated ObjectState states=3
    ObjectState: double center_x=2, double center_y=3, double center_z=4, float length=5,
        float width=6, float height=7, float heading=8, float velocity_x=9, float velocity_y=10,
        bool valid=11
    MapFeature: int64 id=1, oneof.data LaneCenter lane=3, oneof.data Line road_line=4,
        oneof.data Line road_edge=5, oneof.data Polygon crosswalk=8
    LaneCenter: double speed_limit_mph=1, repeated MapPoint polyline=8,
        repeated int64 entry_lanes=9, repeated int64 exit_lanes=10
    Line: int32 type=1, repeated MapPoint polyline=2
    Polygon: repeated MapPoint polygon=1
    MapPoint: double x=1, double y=2, double z=3
"""
Scenario = declare(WAYMO, enums={"ObjectType": range(5)})["Scenario"]


def listed(value):
    """A batch's column, or a row's value, as nested lists."""
    if hasattr(value, "tolist"):
        return value.tolist()
    return value if isinstance(value, bytes) else list(map(listed, value))
