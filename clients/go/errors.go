package electd

import (
	"errors"
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

var (
	// ErrClosed ends every call of a client that has been closed.
	ErrClosed = errors.New("electd: the client is closed")
	// ErrTimeout means that Lock did not win in time, and has not called the work. Test for it with errors.Is.
	ErrTimeout = errors.New("electd: the lock was not won in time")
)

// Error says why a call failed.
type Error struct {
	// Code is the node's, or Unavailable if none answered, InvalidArgument for bad input, and
	// Unimplemented if the node is too old.
	Code    codes.Code
	Message string
}

func (e *Error) Error() string { return "electd: " + e.Message }

// GRPCStatus lets status.Code read the code.
func (e *Error) GRPCStatus() *status.Status { return status.New(e.Code, e.Message) }

func failure(code codes.Code, format string, values ...any) error {
	return &Error{code, printable(fmt.Sprintf(format, values...))}
}

func invalid(format string, values ...any) error {
	return failure(codes.InvalidArgument, format, values...)
}

func tooOld(purpose string) error {
	return failure(codes.Unimplemented, "this node is too old %s; upgrade it", purpose)
}

// isFinal tells whether another try would only be refused again.
func isFinal(err error) bool {
	switch status.Code(err) {
	case codes.FailedPrecondition, codes.InvalidArgument, codes.PermissionDenied,
		codes.ResourceExhausted, codes.Unimplemented:
		return true
	}
	return false
}

const longestName = 253

// checkName keeps out what would end a stream that other names share. The node checks the rest.
func checkName(what, name string) error {
	switch {
	case len(name) > longestName:
		return invalid("%s is longer than %d bytes", what, longestName)
	case !utf8.ValidString(name):
		return invalid("%s %q is not UTF-8", what, name)
	case strings.IndexFunc(name, unicode.IsControl) >= 0:
		return invalid("%s %q holds a control character", what, name)
	}
	return nil
}

// printable keeps a peer's text from forging lines in a log.
func printable(text string) string {
	return strings.Map(func(character rune) rune {
		if unicode.IsGraphic(character) {
			return character
		}
		return unicode.ReplacementChar
	}, text)
}
