// Package rule compiles and evaluates CEL expressions over a typed input.
package rule

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"

	"cel.dev/cel-go/cel"
	"cel.dev/cel-go/common/ast"
	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"
	"cel.dev/cel-go/ext"
	"cel.dev/cel-go/interpreter"
)

// The two ways to the response body.
const (
	outputField  = "output"
	jsonFunction = "json"
)

// Rule is a compiled expression. It is safe for concurrent use.
type Rule struct {
	program   cel.Program
	readsBody bool
	numbers   []int64
}

var environment = sync.OnceValues(func() (*cel.Env, error) {
	registry, err := types.NewRegistry()
	if err != nil {
		return nil, err
	}
	method := func(id string, receiver *types.Type, call func(object, string) ref.Val) cel.FunctionOpt {
		return cel.MemberOverload(id, []*types.Type{receiver, types.StringType}, types.StringType,
			cel.BinaryBinding(func(target, argument ref.Val) ref.Val {
				return call(target.(object), string(argument.(types.String))) // CEL has checked both types
			}))
	}
	return cel.NewEnv(
		cel.CustomTypeProvider(provider{registry}),
		cel.Variable("input", inputType),
		cel.Function("header",
			method("request_header", requestType, object.header),
			method("response_header", responseType, object.header)),
		cel.Function(jsonFunction, method("response_json", responseType, object.json)),
		ext.Strings(),
		cel.ASTValidators(cel.ValidateDurationLiterals(), cel.ValidateTimestampLiterals()),
	)
})

// Compile checks source against the input's type, and compiles its regular expressions.
func Compile(source string) (*Rule, error) {
	return compile(source, "a boolean (bool), such as input.response.status == 503", types.BoolType)
}

// CompileWait is Compile for an expression that [Rule.Wait] runs.
func CompileWait(source string) (*Rule, error) {
	return compile(source, "a number of seconds, a duration or text, such as input.response.json('retry_after')",
		types.IntType, types.UintType, types.DoubleType, types.DurationType, types.StringType, types.DynType)
}

func compile(source, want string, results ...*types.Type) (*Rule, error) {
	env, err := environment()
	if err != nil {
		return nil, err
	}
	tree, issues := env.Compile(source)
	if issues.Err() != nil {
		return nil, compileError(issues)
	}
	if !slices.ContainsFunc(results, func(t *types.Type) bool { return tree.OutputType().IsExactType(t) }) {
		return nil, fmt.Errorf("the rule gives %s; want %s", tree.OutputType(), want)
	}
	program, err := env.Program(tree,
		cel.CostLimit(costLimit), cel.CostTracking(costs{}), cel.OptimizeRegex(interpreter.MatchesRegexOptimization))
	if err != nil {
		return nil, fmt.Errorf("bad regular expression (want RE2 syntax): %w", err)
	}
	return &Rule{program, mentionsBody(tree), numbersIn(tree)}, nil
}

func compileError(issues *cel.Issues) error {
	var messages []string
	for _, issue := range issues.Errors() {
		at := issue.Location
		messages = append(messages, fmt.Sprintf("%s (at %d:%d of the rule)", issue.Message, at.Line(), at.Column()+1))
	}
	message := strings.Join(messages, "; ")
	if strings.Contains(message, "undefined field") || strings.Contains(message, "undeclared reference") {
		message += "; " + fieldList()
	}
	return errors.New(message)
}

func mentionsBody(tree *cel.Ast) bool {
	return len(ast.MatchDescendants(ast.NavigateAST(tree.NativeRep()), func(e ast.NavigableExpr) bool {
		return e.Kind() == ast.SelectKind && e.AsSelect().FieldName() == outputField ||
			e.Kind() == ast.CallKind && e.AsCall().FunctionName() == jsonFunction
	})) > 0
}

func numbersIn(tree *cel.Ast) (numbers []int64) {
	for _, e := range ast.MatchDescendants(ast.NavigateAST(tree.NativeRep()), ast.KindMatcher(ast.LiteralKind)) {
		if n, ok := e.AsLiteral().(types.Int); ok {
			numbers = append(numbers, int64(n))
		}
	}
	return numbers
}

// Numbers lists the whole numbers that are written in the rule.
func (r *Rule) Numbers() []int64 { return r.numbers }

// ReadsBody reports whether the rule mentions the response body anywhere.
func (r *Rule) ReadsBody() bool { return r.readsBody }

// Result is the value of a rule.
type Result int

// The results.
const (
	False Result = iota
	True
	DependsOnBody
)

// Eval runs the rule. If unread is set, the body counts as unknown, and the result is
// DependsOnBody unless the rest of the rule settles it. An error quotes nothing from in.
func (r *Rule) Eval(in *Input, unread bool) (Result, error) {
	value, _, err := r.program.Eval(activation{object{in, inputType, unread}})
	switch {
	case unread && (err != nil || types.IsUnknown(value)):
		return DependsOnBody, nil
	case err != nil:
		return False, withoutValues(err)
	case value == types.True:
		return True, nil
	}
	return False, nil
}

// Wait runs the expression, and gives its value as text: seconds, or a duration with its unit.
// The text is empty if the expression fails, as one may that converts an absent field.
func (r *Rule) Wait(in *Input, unread bool) (text string, dependsOnBody bool) {
	value, _, err := r.program.Eval(activation{object{in, inputType, unread}})
	if err != nil || types.IsUnknown(value) {
		return "", unread
	}
	switch value := value.(type) {
	case types.Duration:
		return value.String(), false
	case types.Double:
		return strconv.FormatFloat(float64(value), 'g', -1, 64), false
	case types.String, types.Int, types.Uint:
		return fmt.Sprint(value), false
	}
	return "", false
}

// withoutValues keeps the words that precede the values in one of CEL's messages.
func withoutValues(err error) error {
	if _, ok := errors.AsType[interpreter.EvalCancelledError](err); ok {
		return errors.New("cost limit exceeded")
	}
	message := err.Error()
	if i := strings.IndexAny(message, ":\"`"); i >= 0 {
		message = message[:i]
	}
	if strings.HasPrefix(message, "unknown time zone") { // the one message that leaves its value bare
		message = "unknown time zone"
	}
	return errors.New(strings.TrimSpace(message))
}

type activation struct{ input ref.Val }

func (a activation) ResolveName(name string) (any, bool) { return a.input, name == "input" }
func (activation) Parent() interpreter.Activation        { return nil }
