"""Converts audit records to rows and back."""

from dataclasses import asdict

from hullbox.domain.network.egress import AuditRecord
from hullbox.store.tables import AuditRow


def audit_record_to_row(record: AuditRecord) -> AuditRow:
    return AuditRow(**asdict(record))


def audit_record_from_row(row: AuditRow) -> AuditRecord:
    return AuditRecord(**row.model_dump(exclude={"id"}))
