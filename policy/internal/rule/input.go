package rule

import (
	"errors"
	"maps"
	"net/http"
	"reflect"
	"slices"
	"strings"
	"time"

	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"

	"github.com/caddy-retry/caddy-retry/internal/jsonpath"
)

// Input is what a rule sees. A value that is absent is left zero.
type Input struct {
	Event, ComponentType, Command, Stage string
	Component, Upstream                  string
	Attempt                              int
	Elapsed                              time.Duration
	Message, Code, Kind                  string

	Method, Host, Path, Query string
	RequestHeader             http.Header
	Status                    int
	ResponseHeader            http.Header

	Output string
	JSON   string // the part of Output that json() looks into

	Stdout, Stderr, Stack string
	ExitCode              int
}

var (
	inputType    = types.NewObjectType("retry.Input")
	errorType    = types.NewObjectType("retry.Error")
	requestType  = types.NewObjectType("retry.Request")
	responseType = types.NewObjectType("retry.Response")
)

// schema holds the fields of each object type.
var schema = map[string]map[string]*types.FieldType{
	inputType.TypeName(): {
		"event":          text(func(in *Input) string { return in.Event }),
		"component_type": text(func(in *Input) string { return in.ComponentType }),
		"command":        text(func(in *Input) string { return in.Command }),
		"stage":          text(func(in *Input) string { return in.Stage }),
		"component":      text(func(in *Input) string { return in.Component }),
		"upstream":       text(func(in *Input) string { return in.Upstream }),
		"stdout":         text(func(in *Input) string { return in.Stdout }),
		"stderr":         text(func(in *Input) string { return in.Stderr }),
		"stack":          text(func(in *Input) string { return in.Stack }),
		"attempt":        number(func(in *Input) int { return in.Attempt }),
		"exit_code":      number(func(in *Input) int { return in.ExitCode }),
		"elapsed":        field(types.DurationType, func(o object) ref.Val { return types.Duration{Duration: o.Elapsed} }),
		outputField:      field(types.StringType, object.output),
		"error":          part(errorType),
		"request":        part(requestType),
		"response":       part(responseType),
	},
	errorType.TypeName(): {
		"message": text(func(in *Input) string { return in.Message }),
		"code":    text(func(in *Input) string { return in.Code }),
		"kind":    text(func(in *Input) string { return in.Kind }),
	},
	requestType.TypeName(): {
		"method": text(func(in *Input) string { return in.Method }),
		"host":   text(func(in *Input) string { return in.Host }),
		"path":   text(func(in *Input) string { return in.Path }),
		"query":  text(func(in *Input) string { return in.Query }),
	},
	responseType.TypeName(): {
		"status": number(func(in *Input) int { return in.Status }),
	},
}

// fieldList is the schema for an error message.
func fieldList() string {
	names := func(t *types.Type) string { return strings.Join(slices.Sorted(maps.Keys(schema[t.TypeName()])), ", ") }
	return "input has " + names(inputType) + "; input.error has " + names(errorType) +
		"; input.request has " + names(requestType) + ", header(name)" +
		"; input.response has " + names(responseType) + ", header(name), json(path)"
}

func text(get func(*Input) string) *types.FieldType {
	return field(types.StringType, func(o object) ref.Val { return types.String(get(o.Input)) })
}

func number(get func(*Input) int) *types.FieldType {
	return field(types.IntType, func(o object) ref.Val { return types.Int(get(o.Input)) })
}

func part(t *types.Type) *types.FieldType {
	return field(t, func(o object) ref.Val { o.typ = t; return o })
}

func field(t *types.Type, get func(object) ref.Val) *types.FieldType {
	return &types.FieldType{
		Type:  t,
		IsSet: func(any) bool { return true },
		GetFrom: func(target any) (any, error) {
			o, ok := target.(object)
			if !ok {
				return nil, errNotPlain
			}
			return get(o), nil
		},
	}
}

// object is input, or one of its parts, as a CEL value.
type object struct {
	*Input
	typ    *types.Type
	unread bool // the body is there, but not yet in Output
}

// unknown passes through && and || unless the other side settles the result.
var unknown = types.NewUnknown(0, types.NewAttributeTrail("input"))

func (o object) output() ref.Val {
	if o.unread {
		return unknown
	}
	return types.String(o.Output)
}

func (o object) json(path string) ref.Val {
	if o.unread {
		return unknown
	}
	return types.String(jsonpath.Get(o.JSON, path))
}

func (o object) header(name string) ref.Val {
	header := o.ResponseHeader
	if o.typ == requestType {
		if strings.EqualFold(name, "Host") {
			return types.String(o.Host)
		}
		header = o.RequestHeader
	}
	for key, values := range header { // not all keys are canonical: Caddy respells WebSocket's
		if strings.EqualFold(key, name) {
			return types.String(strings.Join(values, ", "))
		}
	}
	return types.String("")
}

var errNotPlain = errors.New("input and its parts can only be read field by field")

func (o object) ConvertToNative(reflect.Type) (any, error) { return nil, errNotPlain }
func (o object) Equal(other ref.Val) ref.Val               { return types.Bool(other == ref.Val(o)) }
func (o object) Type() ref.Type                            { return o.typ }
func (o object) Value() any                                { return o }

func (o object) ConvertToType(t ref.Type) ref.Val {
	if t == types.TypeType {
		return o.typ
	}
	return types.WrapErr(errNotPlain)
}

// provider shows the schema to CEL's type checker.
type provider struct{ types.Provider }

func (p provider) FindStructType(name string) (*types.Type, bool) {
	if _, ok := schema[name]; ok {
		return types.NewTypeTypeWithParam(types.NewObjectType(name)), true
	}
	return p.Provider.FindStructType(name)
}

func (p provider) FindStructFieldType(name, field string) (*types.FieldType, bool) {
	if fields, ok := schema[name]; ok {
		t, ok := fields[field]
		return t, ok
	}
	return p.Provider.FindStructFieldType(name, field)
}
