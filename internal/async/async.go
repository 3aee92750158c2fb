// Package async starts broker calls before their results are needed, so that their round trips overlap.
// The caller still reads the results in a fixed order, so the first error does not depend on which call returns first.
package async

import (
	"context"

	"github.com/spillway-mq/spillway/internal/debuglog"
)

// Future is the result of a call that runs in its own goroutine.
type Future[T any] struct {
	done  chan struct{}
	value T
	err   error
}

// Start calls fetch in a new goroutine.
func Start[T any](fetch func() (T, error)) *Future[T] {
	future := &Future[T]{done: make(chan struct{})}
	go func() {
		defer close(future.done)
		future.value, future.err = fetch()
	}()
	return future
}

// Wait blocks until the call has returned. It is safe for repeated and concurrent use.
func (f *Future[T]) Wait() (T, error) {
	<-f.done
	return f.value, f.err
}

// Prefetch calls fillCache in a new goroutine. An error is only logged: the call that needs the value repeats the request.
func Prefetch(operation string, fillCache func() error) {
	go func() { debuglog.IgnoreError(operation, fillCache()) }()
}

// Reservation is a resource, such as a connection, that is opened before it is known to be needed.
type Reservation[T any] struct {
	future *Future[T]
	// cancelRelease returns false if the resource has been released or taken.
	cancelRelease func() bool
}

// Reserve calls open in a new goroutine. If ctx ends before Take is called, the opened resource is passed to release.
func Reserve[T any](ctx context.Context, open func() (T, error), release func(T)) *Reservation[T] {
	future := Start(open)
	return &Reservation[T]{future: future, cancelRelease: context.AfterFunc(ctx, func() {
		resource, err := future.Wait()
		debuglog.IgnoreError("open an unused resource", err)
		if err == nil {
			release(resource)
		}
	})}
}

// TakeOrOpen returns the result of the reserved open call, and the caller then owns the resource.
// If r is nil, or its resource has been taken or released, it calls open.
func (r *Reservation[T]) TakeOrOpen(open func() (T, error)) (T, error) {
	if r == nil || !r.cancelRelease() {
		return open()
	}
	return r.future.Wait()
}
