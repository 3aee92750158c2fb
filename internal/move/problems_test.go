package move

import (
	"strconv"
	"testing"

	"github.com/spillway-mq/spillway/internal/routing"
)

func TestAddProblemGroupsByCodeAndSubject(t *testing.T) {
	var problems []*routing.Problem
	for index, problem := range []routing.Problem{
		{Code: routing.ProblemQueueTTL, Subject: "a", Text: "first"},
		{Code: routing.ProblemQueueTTL, Subject: "a", Text: "second"},
		{Code: routing.ProblemQueueTTL, Subject: "b", Text: "first"},
		{Code: routing.ProblemMessageTTL, Subject: "a", Text: "first"},
	} {
		problems = addProblem(problems, &problem, strconv.Itoa(index))
	}
	if len(problems) != 3 || problems[0].Count != 2 || problems[0].Example != "0" || problems[2].Count != 1 {
		t.Errorf("%d problems, the first is %+v", len(problems), problems[0])
	}
}

func TestAddProblemBoundsTheList(t *testing.T) {
	const excessCount = 7
	var problems []*routing.Problem
	for index := range maxProblemKinds + excessCount {
		problems = addProblem(problems, &routing.Problem{Code: routing.ProblemUserID, Subject: strconv.Itoa(index)}, "")
	}
	if last := problems[len(problems)-1]; len(problems) != maxProblemKinds+1 || last.Code != routing.ProblemOther || last.Count != excessCount {
		t.Errorf("%d problems, the last is %+v", len(problems), last)
	}
}
