// Package phpserialize reads the format of PHP's serialize(), and deletes array entries without re-encoding the other values.
package phpserialize

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

const (
	// maxDepth is the default of PHP's unserialize_max_depth.
	maxDepth = 4096
	// maxRetainedDepth bounds memory: a value below this depth is validated, and is not added to the tree.
	maxRetainedDepth = 4
)

// span is a range of byte offsets in a document.
type span struct{ start, end int }

// Value is a value in a Document. Its methods accept nil, which is an absent value.
type Value struct {
	// key is the array key, or the property name without its visibility prefix.
	key string
	// text is a string's content, or an object's class.
	text    string
	entries []*Value
	// entrySpan covers the key and the value. countSpan covers the entry count of an array or an object.
	entrySpan, countSpan span
	// The value and its descendants have the reference numbers from firstSlot to lastSlot.
	firstSlot, lastSlot int
}

// reference is a back-reference to the value that has the number slot.
type reference struct {
	span
	slot int
}

// Document is a parsed serialization.
type Document struct {
	Root       *Value
	serialized string
	references []reference
	// hasCustomFormat is set if an object has its own format, which can contain references and referenced values.
	hasCustomFormat bool
}

// Find returns the array entry or the property named key, or nil. It finds values up to four levels below the root.
func (v *Value) Find(key string) *Value {
	if v == nil {
		return nil
	}
	index := slices.IndexFunc(v.entries, func(entry *Value) bool { return entry.key == key })
	if index < 0 {
		return nil
	}
	return v.entries[index]
}

// FindLast returns the last entry, or nil.
func (v *Value) FindLast() *Value {
	if v == nil || len(v.entries) == 0 {
		return nil
	}
	return v.entries[len(v.entries)-1]
}

// Text returns a copy of the content of a string or of the class of an object, and "" for any other value.
func (v *Value) Text() string {
	if v == nil {
		return ""
	}
	return strings.Clone(v.text)
}

// DeleteEntry returns the serialization without the entry key of array, with its back-references renumbered.
func (d *Document) DeleteEntry(array *Value, key string) (string, error) {
	entry := array.Find(key)
	if entry == nil {
		return d.serialized, nil
	}
	if d.hasCustomFormat {
		return "", errors.New("an object has a custom serialization format")
	}
	var output strings.Builder
	offset := 0
	replaceSpan := func(target span, replacement string) {
		output.WriteString(d.serialized[offset:target.start])
		output.WriteString(replacement)
		offset = target.end
	}
	replaceSpan(array.countSpan, strconv.Itoa(len(array.entries)-1))
	replaceSpan(entry.entrySpan, "")
	for _, ref := range d.references {
		if ref.start < entry.entrySpan.end || ref.slot < entry.firstSlot {
			continue
		}
		if ref.slot <= entry.lastSlot {
			return "", errors.New("another value refers to the entry")
		}
		replaceSpan(ref.span, strconv.Itoa(ref.slot-(entry.lastSlot-entry.firstSlot+1)))
	}
	return output.String() + d.serialized[offset:], nil
}

// parser reads a Document. After the first error its methods consume nothing.
type parser struct {
	Document
	offset, slotCount int
	err               error
}

// Parse returns nil and an error if serialized is not exactly one value.
func Parse(serialized string) (*Document, error) {
	p := parser{Document: Document{serialized: serialized}}
	p.Root = new(p.parseValue(0))
	if p.offset != len(serialized) {
		p.recordError("the end of the input")
	}
	if p.err != nil {
		return nil, p.err
	}
	return &p.Document, nil
}

func (p *parser) recordError(expected string) {
	if p.err == nil {
		p.err = fmt.Errorf("invalid PHP serialization: expected %s at offset %d", expected, p.offset)
	}
}

func (p *parser) readBytes(count int) string {
	if count > len(p.serialized)-p.offset {
		p.recordError("more input")
	}
	if p.err != nil {
		return ""
	}
	p.offset += count
	return p.serialized[p.offset-count : p.offset]
}

func (p *parser) skipLiteral(literal string) {
	if p.readBytes(len(literal)) != literal {
		p.recordError(strconv.Quote(literal))
	}
}

// readUntil consumes terminator, and returns the text before it.
func (p *parser) readUntil(terminator string) string {
	before, _, _ := strings.Cut(p.serialized[p.offset:], terminator)
	content := p.readBytes(len(before))
	p.skipLiteral(terminator)
	return content
}

func (p *parser) readCount(terminator string) (int, span) {
	start := p.offset
	digits := p.readUntil(terminator)
	count, err := strconv.Atoi(digits)
	if err != nil || count < 0 {
		p.recordError("a count")
		return 0, span{}
	}
	return count, span{start, start + len(digits)}
}

// readDelimited reads a length, and that many bytes between opening and closing.
func (p *parser) readDelimited(opening, closing string) string {
	length, _ := p.readCount(":")
	p.skipLiteral(opening)
	content := p.readBytes(length)
	p.skipLiteral(closing)
	return content
}

func (p *parser) parseValue(depth int) Value {
	value := Value{firstSlot: p.slotCount + 1}
	tag := p.readBytes(2)
	if tag != "R:" { // A reference to a variable is the only value without a number.
		p.slotCount++
	}
	switch tag {
	case "N;":
	case "b:", "i:", "d:":
		p.readUntil(";")
	case "s:", "E:":
		value.text = p.readDelimited(`"`, `";`)
	case "r:", "R:":
		slot, slotSpan := p.readCount(";")
		p.references = append(p.references, reference{slotSpan, slot})
	case "a:":
		p.parseEntries(&value, depth)
	case "O:":
		value.text = p.readDelimited(`"`, `":`)
		p.parseEntries(&value, depth)
	case "C:":
		value.text = p.readDelimited(`"`, `":`)
		p.readDelimited("{", "}")
		p.hasCustomFormat = true
	default:
		p.recordError("a type tag")
	}
	value.lastSlot = p.slotCount
	return value
}

func (p *parser) parseEntries(parent *Value, depth int) {
	if depth >= maxDepth {
		p.recordError("less nesting")
	}
	entryCount, countSpan := p.readCount(":")
	parent.countSpan = countSpan
	p.skipLiteral("{")
	for index := 0; index < entryCount && p.err == nil; index++ {
		start := p.offset
		key := p.parseKey()
		entry := p.parseValue(depth + 1)
		entry.key, entry.entrySpan = key, span{start, p.offset}
		if depth < maxRetainedDepth {
			parent.entries = append(parent.entries, new(entry))
		}
	}
	p.skipLiteral("}")
}

func (p *parser) parseKey() string {
	switch p.readBytes(2) {
	case "i:":
		return p.readUntil(";")
	case "s:":
		key := p.readDelimited(`"`, `";`)
		return key[strings.LastIndexByte(key, 0)+1:]
	}
	p.recordError("a key")
	return ""
}

var (
	slashAdder    = strings.NewReplacer(`\`, `\\`, `'`, `\'`, `"`, `\"`, "\x00", `\0`)
	slashStripper = strings.NewReplacer(`\\`, `\`, `\'`, `'`, `\"`, `"`, `\0`, "\x00")
)

// AddSlashes is PHP's addslashes().
func AddSlashes(text string) string { return slashAdder.Replace(text) }

// StripSlashes reverses AddSlashes.
func StripSlashes(text string) string { return slashStripper.Replace(text) }
