"""Checks a file against the published schemas: OCSF events, or OTLP requests, one on each line."""

import json
import sys


def check_ocsf(lines: list[str]) -> None:
    from jsonschema import Draft202012Validator
    from ocsf_json_schema import OcsfJsonSchemaEmbedded, get_ocsf_schema  # type: ignore[import-untyped]

    for line in lines:
        event = json.loads(line)
        schema = OcsfJsonSchemaEmbedded(get_ocsf_schema(version=event["metadata"]["version"]))
        name = schema.lookup_class_name_from_uid(class_uid=event["class_uid"])
        Draft202012Validator(schema.get_class_schema(name, event["metadata"]["profiles"])).validate(event)
        print(name, event["activity_id"])


def check_otlp(lines: list[str]) -> None:
    from google.protobuf import json_format
    from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import (
        ExportLogsServiceRequest,
    )

    for line in lines:
        request = json_format.Parse(line, ExportLogsServiceRequest())
        for record in request.resource_logs[0].scope_logs[0].log_records:
            assert record.time_unix_nano > 0
            print(record.body.string_value)


{"ocsf": check_ocsf, "otlp": check_otlp}[sys.argv[1]](sys.stdin.readlines())
