package oauth

import (
	"encoding/base64"
	"encoding/json"
	"regexp"
	"strings"
	"time"

	"github.com/spillway-mq/spillway/internal/debuglog"
)

// maxExpirySeconds is the year 2200 in Unix time. A later exp counts as none, so that the time until it fits a time.Duration.
const maxExpirySeconds = 7_258_118_400

// jwtPattern matches a JWT: its header is a JSON object, whose base64url encoding starts with "eyJ".
var jwtPattern = regexp.MustCompile(`eyJ[\w-]+\.[\w-]+\.[\w-]*`)

// token is one output of the command.
type token struct {
	value      string
	receivedAt time.Time
	// expiresAt is the exp claim, on the broker's clock. It is zero for an opaque token.
	expiresAt time.Time
}

// parseToken reads the exp claim of value if it is a JWT. The broker verifies the signature.
func parseToken(value string) token {
	parsed := token{value: value, receivedAt: time.Now()}
	segments := strings.Split(value, ".")
	if len(segments) != 3 {
		return parsed
	}
	var claims struct{ Exp float64 }
	payload, err := base64.RawURLEncoding.DecodeString(strings.TrimRight(segments[1], "="))
	if err == nil {
		err = json.Unmarshal(payload, &claims)
	}
	debuglog.IgnoreError("decode the JWT claims", err)
	if claims.Exp > 0 && claims.Exp < maxExpirySeconds {
		parsed.expiresAt = time.Unix(int64(claims.Exp), 0)
	}
	return parsed
}
