//! Parses YAML or JSON into a tree of bounded size that remembers where each value was.

use std::{
    collections::{HashMap, HashSet},
    rc::Rc,
};

use saphyr_parser::{Event, Parser, ScalarStyle, ScanError};

use crate::{
    diagnostic::{Diagnostic, Span, quote},
    input_limits::{MAX_NESTING, MAX_NODES, MAX_PUNCTUATION},
};

const SYNTAX: &str = "policy.syntax";

#[derive(Clone, Debug)]
pub struct YamlNode {
    pub value: Value,
    pub span: Span,
}

/// Reference-counted, so that an alias copies nothing. A scalar stays text: its key gives it a type.
#[derive(Clone, Debug)]
pub enum Value {
    Null,
    Scalar(Rc<str>),
    List(Rc<[YamlNode]>),
    Map(Rc<[MapEntry]>),
}

#[derive(Clone, Debug)]
pub struct MapEntry {
    pub key: Rc<str>,
    pub key_span: Span,
    pub node: YamlNode,
}

/// The documents of `text` that are not empty. `nodes_used` carries the
/// count towards [`MAX_NODES`] from one file to the next.
pub fn documents(text: &str, nodes_used: &mut usize) -> Result<Vec<YamlNode>, Diagnostic> {
    // The scanner would take a NUL for the end, and drop the rules after it.
    if let Some((before, _)) = text.split_once('\0') {
        let column = before.chars().rev().take_while(|&it| it != '\n').count();
        let span = Span::at(before.split('\n').count(), column);
        let cure = "save the file as UTF-8";
        return Err(span.diagnose("policy.encoding", "the text holds a NUL byte", cure));
    }
    // The scanner queues all the tokens of a flow collection before it yields one.
    let punctuation = text.bytes().filter(|byte| b",:?[]{}&!".contains(byte));
    if punctuation.count() > MAX_PUNCTUATION {
        let cause =
            format!("this file has more than {MAX_PUNCTUATION} commas, colons and brackets");
        let cure = "split it into several files";
        return Err(Span::at(1, 0).diagnose("policy.too-complex", cause, cure));
    }
    let mut builder = TreeBuilder {
        text,
        parser: Parser::new_from_str(text),
        anchors: HashMap::new(),
        nodes_used,
    };
    let mut documents = Vec::new();
    loop {
        let (event, span) = builder.next()?;
        match event {
            Event::StreamEnd => break,
            Event::StreamStart | Event::DocumentStart(_) | Event::DocumentEnd | Event::Nothing => {}
            _ => documents.push(builder.node(event, span, 0)?),
        }
    }
    documents.retain(|document| !matches!(document.value, Value::Null));
    Ok(documents)
}

struct TreeBuilder<'a> {
    text: &'a str,
    parser: Parser<'a, saphyr_parser::StrInput<'a>>,
    /// Each anchored value, and how many nodes an alias of it counts as.
    anchors: HashMap<usize, (Value, usize)>,
    nodes_used: &'a mut usize,
}

impl<'a> TreeBuilder<'a> {
    fn next(&mut self) -> Result<(Event<'a>, Span), Diagnostic> {
        let (event, saphyr_parser::Span { start, end, .. }) = match self.parser.next() {
            Some(result) => result.map_err(|error| syntax_error(self.text, &error))?,
            None => (Event::StreamEnd, saphyr_parser::Span::default()),
        };
        let mut span = Span::at(start.line(), start.col());
        if end.line() == start.line() {
            span.width = end.col().saturating_sub(start.col());
        }
        Ok((event, span))
    }

    fn node(&mut self, event: Event<'a>, span: Span, depth: usize) -> Result<YamlNode, Diagnostic> {
        if depth > MAX_NESTING {
            return Err(too_deep(span));
        }
        let used_before = *self.nodes_used;
        self.count(1, span)?;
        let (value, anchor, tag) = match event {
            Event::Scalar(text, style, anchor, tag) => {
                // A long string costs memory each time that an alias repeats it.
                self.count(text.len() / 64, span)?;
                let value = match (style, &*text) {
                    (ScalarStyle::Plain, "" | "~" | "null" | "Null" | "NULL") => Value::Null,
                    (_, text) => Value::Scalar(text.into()),
                };
                (value, anchor, tag)
            }
            Event::SequenceStart(anchor, tag) => {
                (Value::List(self.children(depth)?.into()), anchor, tag)
            }
            Event::MappingStart(anchor, tag) => (map(self.children(depth)?)?, anchor, tag),
            Event::Alias(anchor) => {
                let Some((value, cost)) = self.anchors.get(&anchor).cloned() else {
                    let cause = "this alias refers to the value that holds it";
                    return Err(span.diagnose(SYNTAX, cause, "write the value out"));
                };
                self.count(cost, span)?;
                (value, 0, None)
            }
            _ => return Err(span.diagnose(SYNTAX, "a value is missing", "add the value")),
        };
        if let Some(tag) = tag.filter(|tag| !tag.is_yaml_core_schema()) {
            let cause = format!("the YAML tag {} is not supported", quote(&tag.to_string()));
            let cure = "remove it, or quote a value that starts with `!`";
            return Err(span.diagnose(SYNTAX, cause, cure));
        }
        if anchor != 0 {
            let cost = *self.nodes_used - used_before;
            self.anchors.insert(anchor, (value.clone(), cost));
        }
        Ok(YamlNode { value, span })
    }

    fn children(&mut self, depth: usize) -> Result<Vec<YamlNode>, Diagnostic> {
        let mut children = Vec::new();
        loop {
            match self.next()? {
                (Event::SequenceEnd | Event::MappingEnd, _) => return Ok(children),
                (event, span) => children.push(self.node(event, span, depth + 1)?),
            }
        }
    }

    fn count(&mut self, nodes: usize, span: Span) -> Result<(), Diagnostic> {
        *self.nodes_used += nodes;
        if *self.nodes_used <= MAX_NODES {
            return Ok(());
        }
        let cause =
            format!("the policies hold more than {MAX_NODES} YAML values, with aliases expanded");
        let cure = "use fewer values, and no aliases of aliases";
        Err(span.diagnose("policy.too-complex", cause, cure))
    }
}

/// Pairs keys with values, and applies merge keys (`<<`) as `kubectl` does.
fn map(children: Vec<YamlNode>) -> Result<Value, Diagnostic> {
    let (mut entries, mut merged, mut seen) = (Vec::new(), Vec::new(), HashSet::new());
    let mut children = children.into_iter();
    while let (Some(key), Some(node)) = (children.next(), children.next()) {
        let key_span = key.span;
        let Value::Scalar(key) = key.value else {
            let cure = "write `key: value`; a template's `{{ }}` must be filled in first";
            return Err(key_span.diagnose(SYNTAX, "a key must be a word", cure));
        };
        if !seen.insert(Rc::clone(&key)) {
            let cause = format!("{} is given twice", quote(&key));
            let cure = "keep one of the two; put `---` between policies, and `-` before each item of a list";
            return Err(key_span.diagnose("policy.duplicate-key", cause, cure));
        }
        match (&*key, &node.value) {
            ("<<", Value::List(maps)) => merged.extend(maps.iter().cloned()),
            ("<<", _) => merged.push(node),
            _ => entries.push(MapEntry {
                key,
                key_span,
                node,
            }),
        }
    }
    for YamlNode { value, span } in merged {
        let Value::Map(inherited) = value else {
            let cure = "give it the alias of a mapping";
            return Err(span.diagnose(SYNTAX, "`<<` can only merge mappings", cure));
        };
        let is_new = |entry: &&MapEntry| seen.insert(Rc::clone(&entry.key));
        entries.extend(inherited.iter().filter(is_new).cloned());
    }
    Ok(Value::Map(entries.into()))
}

/// Guesses the likely mistake behind the scanner's error, to give a cure for it.
fn syntax_error(text: &str, error: &ScanError) -> Diagnostic {
    let span = Span::at(error.marker().line(), error.marker().col());
    if error.info().contains("recursion limit") {
        return too_deep(span);
    }
    // The scanner may notice bad indentation a line early or a line late.
    let lines = text.split('\n').zip(1..);
    let mut nearby = lines.skip(span.line.saturating_sub(2)).take(3);
    if let Some(found) = nearby.find_map(|(text, line)| bad_indent(text, line, error)) {
        return found;
    }
    let has_line = |start| text.lines().any(|it| it.trim_start().starts_with(start));
    let cure = if has_line("```") {
        "remove the Markdown fence (```) around the policy"
    } else if has_line("//") {
        "comments start with `#`, not `//`"
    } else if text.contains(":\u{a0}") {
        "a colon is followed by a no-break space; replace it with a plain one"
    } else if error.info().contains("anchor") || error.info().contains("alias") {
        "put quotes around a value that starts with `*` or `&`"
    } else {
        "check the indentation, quotes and brackets on this line and the one before"
    };
    span.diagnose(SYNTAX, format_args!("invalid YAML: {}", error.info()), cure)
}

fn bad_indent(text: &str, line: usize, error: &ScanError) -> Option<Diagnostic> {
    let rest = text.trim_start_matches(' ');
    let (code, cause) = match rest.trim_end().chars().next()? {
        // JSON may use tabs.
        '\t' if text.contains('"') && !error.info().contains("tab") => return None,
        '\t' => ("policy.tab-indent", "this line is indented with a tab"),
        it if it.is_whitespace() => (SYNTAX, "this line is indented with a special space"),
        _ => return None,
    };
    let span = Span::at(line, text.len() - rest.len());
    Some(span.diagnose(code, cause, "YAML is indented with plain spaces only"))
}

fn too_deep(span: Span) -> Diagnostic {
    let cause = format!("values are nested more than {MAX_NESTING} deep");
    let cure = "no policy needs that; check that this is the right file";
    span.diagnose("policy.too-deep", cause, cure)
}
