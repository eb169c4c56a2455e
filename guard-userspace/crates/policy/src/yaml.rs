//! YAML or JSON text to a tree of bounded size that remembers where each value was.

use std::{
    collections::{HashMap, HashSet},
    rc::Rc,
};

use saphyr_parser::{Event, Parser, ScalarStyle, ScanError};

use crate::{
    diagnostic::{Problem, Span, quote},
    limits::{MAX_NESTING, MAX_NODES, MAX_PUNCTUATION},
};

#[derive(Clone, Debug)]
pub struct Node {
    pub value: Value,
    pub span: Span,
}

/// Shared, so that an alias copies nothing. What a scalar means depends on its key.
#[derive(Clone, Debug)]
pub enum Value {
    Null,
    Scalar(Rc<str>),
    List(Rc<[Node]>),
    Map(Rc<[Entry]>),
}

#[derive(Clone, Debug)]
pub struct Entry {
    pub key: Rc<str>,
    pub key_span: Span,
    pub node: Node,
}

/// The documents of `text` that are not empty. `nodes_used` carries the
/// count towards [`MAX_NODES`] from one file to the next.
pub fn documents(text: &str, nodes_used: &mut usize) -> Result<Vec<Node>, Problem> {
    // The scanner queues all the tokens of a flow collection before it yields one.
    let marks = text.bytes().filter(|byte| b",:?[]{}&!".contains(byte));
    if marks.count() > MAX_PUNCTUATION {
        let cause =
            format!("this file has more than {MAX_PUNCTUATION} commas, colons and brackets");
        let start = Span {
            line: 1,
            column: 0,
            width: 1,
        };
        return Err(start.problem("policy.too-complex", cause, "split it into several files"));
    }
    let mut builder = Builder {
        text,
        parser: Parser::new_from_str(text),
        anchors: HashMap::new(),
        nodes_used,
    };
    let mut documents = Vec::new();
    loop {
        match builder.next()? {
            (Event::StreamEnd, _) => return Ok(documents),
            (
                Event::StreamStart | Event::DocumentStart(_) | Event::DocumentEnd | Event::Nothing,
                _,
            ) => {}
            (event, span) => match builder.node(event, span, 0)? {
                Node {
                    value: Value::Null, ..
                } => {}
                document => documents.push(document),
            },
        }
    }
}

struct Builder<'a> {
    text: &'a str,
    parser: Parser<'a, saphyr_parser::StrInput<'a>>,
    /// Each anchored value, and what it counts for when it is expanded.
    anchors: HashMap<usize, (Value, usize)>,
    nodes_used: &'a mut usize,
}

impl<'a> Builder<'a> {
    fn next(&mut self) -> Result<(Event<'a>, Span), Problem> {
        let (event, saphyr_parser::Span { start, end, .. }) = match self.parser.next() {
            Some(result) => result.map_err(|error| syntax_error(self.text, &error))?,
            None => (Event::StreamEnd, saphyr_parser::Span::default()),
        };
        let width = if end.line() == start.line() {
            end.col().saturating_sub(start.col())
        } else {
            1
        };
        Ok((
            event,
            Span {
                line: start.line(),
                column: start.col(),
                width,
            },
        ))
    }

    fn node(&mut self, event: Event<'a>, span: Span, depth: usize) -> Result<Node, Problem> {
        if depth > MAX_NESTING {
            return Err(too_deep(span));
        }
        let used_before = *self.nodes_used;
        self.spend(1, span)?;
        let (value, anchor, tag) = match event {
            Event::Scalar(text, style, anchor, tag) => {
                // A long string costs memory each time that an alias repeats it.
                self.spend(text.len() / 64, span)?;
                let is_null = style == ScalarStyle::Plain
                    && matches!(&*text, "" | "~" | "null" | "Null" | "NULL");
                (
                    if is_null {
                        Value::Null
                    } else {
                        Value::Scalar(text.into())
                    },
                    anchor,
                    tag,
                )
            }
            Event::SequenceStart(anchor, tag) => {
                (Value::List(self.children(depth)?.into()), anchor, tag)
            }
            Event::MappingStart(anchor, tag) => (map(self.children(depth)?)?, anchor, tag),
            Event::Alias(anchor) => {
                let Some((value, cost)) = self.anchors.get(&anchor).cloned() else {
                    return Err(span.problem(
                        "policy.syntax",
                        "this alias refers to the value that holds it",
                        "write the value out",
                    ));
                };
                self.spend(cost, span)?;
                (value, 0, None)
            }
            _ => return Err(span.problem("policy.syntax", "a value is missing", "add the value")),
        };
        if let Some(tag) = tag.filter(|tag| !tag.is_yaml_core_schema()) {
            let cause = format!("the YAML tag {} is not supported", quote(&tag.to_string()));
            return Err(span.problem(
                "policy.syntax",
                cause,
                "remove it, or quote a value that starts with `!`",
            ));
        }
        if anchor != 0 {
            self.anchors
                .insert(anchor, (value.clone(), *self.nodes_used - used_before));
        }
        Ok(Node { value, span })
    }

    fn children(&mut self, depth: usize) -> Result<Vec<Node>, Problem> {
        let mut children = Vec::new();
        loop {
            match self.next()? {
                (Event::SequenceEnd | Event::MappingEnd, _) => return Ok(children),
                (event, span) => children.push(self.node(event, span, depth + 1)?),
            }
        }
    }

    fn spend(&mut self, nodes: usize, span: Span) -> Result<(), Problem> {
        *self.nodes_used += nodes;
        if *self.nodes_used > MAX_NODES {
            Err(too_many_nodes(span))
        } else {
            Ok(())
        }
    }
}

/// Pairs keys with values, and applies merge keys (`<<`) as `kubectl` does.
fn map(children: Vec<Node>) -> Result<Value, Problem> {
    let (mut entries, mut merged, mut seen) = (Vec::new(), Vec::new(), HashSet::new());
    let mut children = children.into_iter();
    while let (Some(key), Some(node)) = (children.next(), children.next()) {
        let (Value::Scalar(key), key_span) = (key.value, key.span) else {
            let cure = "write `key: value`; a template's `{{ }}` must be filled in first";
            return Err(key
                .span
                .problem("policy.syntax", "a key must be a word", cure));
        };
        if !seen.insert(Rc::clone(&key)) {
            let cure = "keep one of the two; put `---` between policies, and `-` before each item of a list";
            return Err(key_span.problem(
                "policy.duplicate-key",
                format_args!("{} is given twice", quote(&key)),
                cure,
            ));
        }
        match (&*key, &node.value) {
            ("<<", Value::List(maps)) => merged.extend(maps.iter().cloned()),
            ("<<", _) => merged.push(node),
            _ => entries.push(Entry {
                key,
                key_span,
                node,
            }),
        }
    }
    for node in merged {
        let Value::Map(inherited) = node.value else {
            return Err(node.span.problem(
                "policy.syntax",
                "`<<` can only merge mappings",
                "give it the alias of a mapping",
            ));
        };
        entries.extend(
            inherited
                .iter()
                .filter(|entry| seen.insert(Rc::clone(&entry.key)))
                .cloned(),
        );
    }
    Ok(Value::Map(entries.into()))
}

fn syntax_error(text: &str, error: &ScanError) -> Problem {
    let span = Span {
        line: error.marker().line(),
        column: error.marker().col(),
        width: 1,
    };
    if error.info().contains("recursion limit") {
        return too_deep(span);
    }
    // The scanner may notice bad indentation a line early or a line late.
    for (text, line) in text
        .split('\n')
        .zip(1..)
        .skip(span.line.saturating_sub(2))
        .take(3)
    {
        let is_blank = text.trim().is_empty();
        let mut indent = text
            .chars()
            .take_while(|letter| letter.is_whitespace())
            .enumerate();
        if let Some((column, letter)) = indent.find(|&(_, letter)| letter != ' ' && !is_blank) {
            let (span, cure) = (
                Span {
                    line,
                    column,
                    width: 1,
                },
                "YAML is indented with plain spaces only",
            );
            match letter {
                '\t' if text.contains('"') && !error.info().contains("tab") => {} // JSON may use tabs.
                '\t' => {
                    return span.problem(
                        "policy.tab-indent",
                        "this line is indented with a tab",
                        cure,
                    );
                }
                _ => {
                    return span.problem(
                        "policy.syntax",
                        "this line is indented with a special space",
                        cure,
                    );
                }
            }
        }
    }
    let has_line = |start| {
        text.lines()
            .any(|line| line.trim_start().starts_with(start))
    };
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
    span.problem(
        "policy.syntax",
        format_args!("invalid YAML: {}", error.info()),
        cure,
    )
}

fn too_deep(span: Span) -> Problem {
    let cause = format!("values are nested more than {MAX_NESTING} deep");
    span.problem(
        "policy.too-deep",
        cause,
        "no policy needs that; check that this is the right file",
    )
}

fn too_many_nodes(span: Span) -> Problem {
    let cause =
        format!("the policies hold more than {MAX_NODES} YAML values, with aliases expanded");
    span.problem(
        "policy.too-complex",
        cause,
        "use fewer values, and no aliases of aliases",
    )
}
