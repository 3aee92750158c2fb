// Package commands is the registry of the built-in operations. Its subpackages implement them.
package commands

import (
	"github.com/spillway-mq/spillway/internal/commands/auditlog"
	"github.com/spillway-mq/spillway/internal/commands/consumers"
	"github.com/spillway-mq/spillway/internal/commands/diagnosis"
	"github.com/spillway-mq/spillway/internal/commands/jobs"
	"github.com/spillway-mq/spillway/internal/commands/messages"
	"github.com/spillway-mq/spillway/internal/commands/setup"
	"github.com/spillway-mq/spillway/internal/operation"
)

// ListOperations lists the operations, in the order of the help.
func ListOperations() []*operation.Operation {
	return []*operation.Operation{
		diagnosis.DiagnoseOperation,
		diagnosis.IncidentsOperation,
		diagnosis.WaitOperation,
		diagnosis.RecordOperation,
		diagnosis.ServeOperation,
		diagnosis.ConsumerListOperation,
		messages.InspectOperation,
		messages.PeekOperation,
		diagnosis.BurstOperation,
		diagnosis.DrainOperation,
		diagnosis.ConsumersOperation,
		diagnosis.ShardsOperation,
		auditlog.AuditListOperation,
		auditlog.AuditShowOperation,
		auditlog.AuditFindOperation,
		auditlog.AuditNoteOperation,
		auditlog.AuditVerifyOperation,
		auditlog.AuditReportOperation,
		auditlog.AuditExportOperation,
		jobs.JobsOperation,
		jobs.PauseOperation,
		jobs.ResumeOperation,
		jobs.StopOperation,
		setup.ContextAddOperation,
		setup.ContextUseOperation,
		setup.ContextListOperation,
		setup.DoctorOperation,
		messages.ReplayOperation,
		messages.ForwardOperation,
		messages.QuarantineOperation,
		messages.ArchiveOperation,
		messages.RestoreOperation,
		messages.RepublishOperation,
		consumers.PrefetchOperation,
		consumers.ScaleOperation,
		consumers.KickOperation,
		jobs.UndoOperation,
	}
}

// FindOperation returns the operation with that name, or nil.
func FindOperation(name string) *operation.Operation {
	for _, o := range ListOperations() {
		if o.Name() == name {
			return o
		}
	}
	return nil
}

// ParseCall returns the call that argv names, of a built-in operation or of one of extra. argv omits the program's name.
func ParseCall(argv []string, extra ...*operation.Operation) (*operation.Call, error) {
	return operation.ParseCall(append(ListOperations(), extra...), argv)
}
