package expression

import (
	"errors"
	"fmt"
	"maps"
	"reflect"
	"sync/atomic"
	"time"

	"github.com/expr-lang/expr"
	"github.com/expr-lang/expr/vm"

	"github.com/spillway-mq/spillway/internal/text"
)

const (
	// maxEvaluationBytes bounds the total size of the values that one evaluation computes.
	maxEvaluationBytes = 128 << 20
	// valueBytes is the minimum charge for a value, so it also bounds loop iterations, at about 4 million.
	valueBytes = 32
	// evaluationTimeout bounds work that the byte budget does not measure, such as a slow regular expression.
	evaluationTimeout = 5 * time.Second

	budgetVariable = "$budget"
)

// ErrLimit is wrapped by the error of an evaluation that exceeded its budget or its timeout.
var ErrLimit = errors.New("the evaluation exceeded its limit")

var (
	errBudget = fmt.Errorf("%w of %s loop iterations or %s of computed values", ErrLimit,
		text.FormatCount(maxEvaluationBytes/valueBytes), text.FormatBytes(maxEvaluationBytes))
	errTimeout = fmt.Errorf("%w of %s", ErrLimit, evaluationTimeout)
)

// budget is the remaining allowance of one evaluation.
type budget struct{ remainingBytes atomic.Int64 }

// chargeSize subtracts the size of value, counting a shared element once for each reference, and reports whether it fits.
func (b *budget) chargeSize(value reflect.Value) bool {
	if value.Kind() == reflect.Interface {
		value = value.Elem()
	}
	if b.remainingBytes.Add(-valueBytes) < 0 {
		return false
	}
	switch value.Kind() {
	case reflect.String:
		return b.remainingBytes.Add(-int64(value.Len())) >= 0
	case reflect.Slice:
		for i := range value.Len() {
			if !b.chargeSize(value.Index(i)) {
				return false
			}
		}
	case reflect.Map:
		for key, element := range value.Seq2() {
			if !b.chargeSize(key) || !b.chargeSize(element) {
				return false
			}
		}
	}
	return true
}

// chargeValue implements $charge(budget, value), which returns value.
func chargeValue(args ...Value) (Value, error) {
	evaluationBudget, _ := args[0].(*budget)
	if !evaluationBudget.chargeSize(reflect.ValueOf(args[1])) {
		return nil, errBudget
	}
	return args[1], nil
}

// runMetered runs program within the limits. The virtual machine cannot be interrupted, so after
// a timeout its goroutine continues until the next charge.
func runMetered(program *vm.Program, variables map[string]Value) (Value, error) {
	evaluationBudget := &budget{}
	evaluationBudget.remainingBytes.Store(maxEvaluationBytes)
	environment := map[string]Value{budgetVariable: evaluationBudget}
	maps.Copy(environment, variables)

	var value Value
	done := make(chan error, 1)
	go func() {
		var err error
		value, err = expr.Run(program, environment)
		done <- err
	}()
	timeout := time.NewTimer(evaluationTimeout)
	defer timeout.Stop()
	select {
	case err := <-done:
		return value, err
	case <-timeout.C:
		evaluationBudget.remainingBytes.Store(0)
		return nil, errTimeout
	}
}
