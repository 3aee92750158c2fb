package commands

import (
	"reflect"

	"github.com/spillway-mq/spillway/internal/action"
	"github.com/spillway-mq/spillway/internal/audit/report"
	"github.com/spillway-mq/spillway/internal/commands/auditlog"
	"github.com/spillway-mq/spillway/internal/commands/diagnosis"
	"github.com/spillway-mq/spillway/internal/commands/jobs"
	"github.com/spillway-mq/spillway/internal/commands/messages"
	"github.com/spillway-mq/spillway/internal/commands/setup"
	"github.com/spillway-mq/spillway/internal/operation"
)

// ResultType returns the struct that the operation's JSON result encodes.
// It is nil for an operation that cannot be a runbook step.
func ResultType(o *operation.Operation) reflect.Type {
	if o.IsAction {
		return reflect.TypeFor[action.Outcome]()
	}
	return resultTypes[o]
}

var resultTypes = map[*operation.Operation]reflect.Type{
	diagnosis.DiagnoseOperation:     reflect.TypeFor[diagnosis.Diagnosis](),
	diagnosis.IncidentsOperation:    reflect.TypeFor[diagnosis.IncidentList](),
	diagnosis.WaitOperation:         reflect.TypeFor[diagnosis.WaitResult](),
	diagnosis.RecordOperation:       reflect.TypeFor[diagnosis.RecordResult](),
	diagnosis.ConsumerListOperation: reflect.TypeFor[diagnosis.ConsumerList](),
	messages.InspectOperation:       reflect.TypeFor[messages.Inspection](),
	messages.PeekOperation:          reflect.TypeFor[messages.PeekResult](),
	diagnosis.BurstOperation:        reflect.TypeFor[diagnosis.Capacity](),
	diagnosis.DrainOperation:        reflect.TypeFor[diagnosis.Capacity](),
	diagnosis.ConsumersOperation:    reflect.TypeFor[diagnosis.Capacity](),
	diagnosis.ShardsOperation:       reflect.TypeFor[diagnosis.Capacity](),
	auditlog.AuditListOperation:     reflect.TypeFor[auditlog.AuditList](),
	auditlog.AuditShowOperation:     reflect.TypeFor[auditlog.AuditEntry](),
	auditlog.AuditFindOperation:     reflect.TypeFor[auditlog.FindResult](),
	auditlog.AuditNoteOperation:     reflect.TypeFor[auditlog.NoteResult](),
	auditlog.AuditVerifyOperation:   reflect.TypeFor[auditlog.VerifyResult](),
	auditlog.AuditReportOperation:   reflect.TypeFor[report.Report](),
	auditlog.AuditExportOperation:   reflect.TypeFor[auditlog.ExportResult](),
	jobs.JobsOperation:              reflect.TypeFor[jobs.JobList](),
	jobs.PauseOperation:             reflect.TypeFor[operation.MessageResult](),
	jobs.ResumeOperation:            reflect.TypeFor[operation.MessageResult](),
	jobs.StopOperation:              reflect.TypeFor[operation.MessageResult](),
	setup.DoctorOperation:           reflect.TypeFor[setup.DoctorReport](),
}
