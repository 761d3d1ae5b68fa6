"""`tf.train.Example` through Google's protobuf library and TensorBoard's record writer, as the reference."""

import numpy as np
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from tensorboard.summary.writer.record_writer import RecordWriter

_Field = descriptor_pb2.FieldDescriptorProto


def example_class(packed=True):
    file = descriptor_pb2.FileDescriptorProto(name="example.proto", syntax="proto3" if packed else "proto2")

    def message(name, *fields, repeated=False):
        added = file.message_type.add(name=name)
        for number, (field, kind) in enumerate(fields, 1):
            typed = (
                {"type": _Field.TYPE_MESSAGE, "type_name": kind} if isinstance(kind, str) else {"type": kind}
            )
            label = _Field.LABEL_REPEATED if repeated else _Field.LABEL_OPTIONAL
            added.field.add(name=field, number=number, label=label, **typed)

    for name, kind in (
        ("Bytes", _Field.TYPE_BYTES),
        ("Floats", _Field.TYPE_FLOAT),
        ("Ints", _Field.TYPE_INT64),
    ):
        message(name, ("value", kind), repeated=True)
    message("Feature", ("strings", "Bytes"), ("floats", "Floats"), ("integers", "Ints"))
    message("Entry", ("key", _Field.TYPE_STRING), ("value", "Feature"))
    message("Features", ("feature", "Entry"), repeated=True)
    message("Example", ("features", "Features"))
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Example"))


Example = example_class()


def serialized(features, kind=Example):
    """`features` maps names to lists of bytes, or to arrays."""
    example = kind()
    for key, values in features.items():
        feature = example.features.feature.add(key=key).value
        if isinstance(values, list):
            chosen = feature.strings
        else:
            chosen = feature.floats if values.dtype.kind == "f" else feature.integers
            values = np.ravel(values).tolist()
        chosen.SetInParent()
        chosen.value.extend(values)
    return example.SerializeToString()


def write_shard(path, examples):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        for features in examples:
            RecordWriter(file).write(serialized(features))
    return path
