package option

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"

	"github.com/tidwall/gjson"
)

// DecodeJSON fills the options from an object, and refuses unknown and repeated ones by name.
func DecodeJSON(object []byte, options []Option) error { return DecodeJSONWith(object, options, nil) }

// DecodeJSONWith first offers a member that is not among the options to other, which reports whether it takes it.
func DecodeJSONWith(data []byte, options []Option, other func(name string, value gjson.Result) bool) error {
	object := gjson.ParseBytes(bytes.TrimSpace(data))
	if !object.IsObject() {
		return errors.New("want an object")
	}
	seen := map[string]bool{}
	for key, value := range object.ForEach {
		field, err := Find(options, key.Str)
		switch {
		case err != nil && other != nil && other(key.Str, value):
			continue
		case err != nil:
			return err
		case seen[key.Str]:
			return fmt.Errorf("%s: given twice", key.Str)
		}
		seen[key.Str] = true
		if value.Type == gjson.Null {
			continue
		}
		if err := DecodeValue(value, field); err != nil {
			return fmt.Errorf("%s: %w", key.Str, err)
		}
	}
	return nil
}

// DecodeValue fills the field of one option.
func DecodeValue(value gjson.Result, field any) error {
	if own, ok := field.(json.Unmarshaler); ok {
		return own.UnmarshalJSON([]byte(value.Raw))
	}
	switch into := reflect.ValueOf(field).Elem(); into.Kind() {
	case reflect.Slice:
		return decodeList(value, into)
	case reflect.Map:
		return decodeMap(value, into)
	case reflect.Struct:
		return decodeBlock(value, into)
	default:
		return decodeText(value, into)
	}
}

func decodeText(value gjson.Result, into reflect.Value) error {
	switch {
	case value.IsBool() && isSwitch(into):
		into.SetString(map[bool]string{true: "on", false: "off"}[value.Bool()])
	case value.Type == gjson.Number && into.Type().Name() == "Duration":
		into.SetString(value.Raw + "ns")
	case value.Type == gjson.Number:
		into.SetString(value.Raw)
	case value.Str != "":
		into.SetString(value.Str)
	default:
		return errors.New("want one value that is not empty")
	}
	return nil
}

// decodeList lets one value stand for a list.
func decodeList(value gjson.Result, into reflect.Value) error {
	into.Set(reflect.MakeSlice(into.Type(), 0, 0))
	if isPairs(value, into) {
		return decodePairs(value, into)
	}
	for i, item := range value.Array() {
		if err := DecodeValue(item, grow(into).Addr().Interface()); err != nil {
			return fmt.Errorf("item %d: %w", i+1, err)
		}
	}
	return nil
}

// isPairs reports an object that maps names to values, in place of a list of blocks that have only those two arguments.
func isPairs(value gjson.Result, list reflect.Value) bool {
	if !value.IsObject() || !isBlockList(list) {
		return false
	}
	block := reflect.New(list.Type().Elem()).Elem()
	arguments, required := argumentsOf(block)
	return required == 2 && block.NumField() == 2 && !value.Get(arguments[0].Name).Exists()
}

func decodePairs(object gjson.Result, list reflect.Value) error {
	for key, value := range object.ForEach {
		block := grow(list)
		block.Field(0).SetString(key.Str)
		if err := decodeText(value, block.Field(1)); err != nil {
			return fmt.Errorf("%s: %w", key.Str, err)
		}
	}
	return nil
}

func decodeMap(object gjson.Result, into reflect.Value) error {
	if !object.IsObject() {
		return errors.New("want an object of keys and values")
	}
	pairs := map[string]string{}
	for key, value := range object.ForEach {
		if _, twice := pairs[key.Str]; twice || value.Type == gjson.JSON {
			return fmt.Errorf("%s: want exactly one value", key.Str)
		}
		pairs[key.Str] = value.String()
	}
	into.Set(reflect.ValueOf(pairs))
	return nil
}

func decodeBlock(value gjson.Result, into reflect.Value) error {
	arguments, required := argumentsOf(into)
	if required == 1 && !value.IsObject() {
		return DecodeValue(value, arguments[0].Field)
	}
	if state := into.FieldByName("State"); state.IsValid() {
		if !value.IsObject() {
			return decodeText(value, state)
		}
		state.SetString("on")
	}
	if err := DecodeJSON([]byte(value.Raw), fieldsOf(into)); err != nil {
		return err
	}
	if required > 0 && into.IsZero() { // It must not pass for an option that was never written.
		return fmt.Errorf("want a member %q", arguments[0].Name)
	}
	return nil
}
