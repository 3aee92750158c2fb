package async

import (
	"context"
	"errors"
	"slices"
	"testing"
	"testing/synctest"
	"time"
)

func TestFuturesOverlapAndKeepTheirResults(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		errSlow := errors.New("slow call failed")
		startedAt := time.Now()
		slow := Start(func() (int, error) { time.Sleep(2 * time.Second); return 0, errSlow })
		fast := Start(func() (int, error) { time.Sleep(time.Second); return 7, nil })
		for range 2 {
			if _, err := slow.Wait(); !errors.Is(err, errSlow) {
				t.Errorf("error = %v, expected %v", err, errSlow)
			}
			if value, err := fast.Wait(); value != 7 || err != nil {
				t.Errorf("result = %d, %v, expected 7", value, err)
			}
		}
		if elapsed := time.Since(startedAt); elapsed != 2*time.Second {
			t.Errorf("elapsed = %s, expected 2s", elapsed)
		}
	})
}

func TestReservationIsEitherTakenOrReleased(t *testing.T) {
	for _, test := range []struct {
		name                            string
		isCancelledFirst                bool
		expectedTaken, expectedReleased []string
	}{
		{"taken", false, []string{"reserved", "new"}, nil},
		{"released", true, []string{"new", "new"}, []string{"reserved"}},
	} {
		synctest.Test(t, func(t *testing.T) {
			ctx, cancel := context.WithCancel(t.Context())
			var taken, released []string
			reservation := Reserve(ctx, func() (string, error) { return "reserved", nil }, func(name string) { released = append(released, name) })
			if test.isCancelledFirst {
				cancel()
			}
			for range 2 {
				name, err := reservation.TakeOrOpen(func() (string, error) { return "new", nil })
				if err != nil {
					t.Fatal(err)
				}
				taken = append(taken, name)
			}
			cancel()
			synctest.Wait()
			if !slices.Equal(taken, test.expectedTaken) || !slices.Equal(released, test.expectedReleased) {
				t.Errorf("%s: taken %v and released %v, expected %v and %v", test.name, taken, released, test.expectedTaken, test.expectedReleased)
			}
		})
	}
}
