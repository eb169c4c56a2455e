//! Typed access to YAML values, with a message for each way to get one wrong.

use crate::{
    diagnostic::{Problem, Span, quote},
    model::Labels,
    names::Form,
    yaml::{Entry, Node, Value},
};

/// A value, and the key that it stands under.
#[derive(Clone, Copy)]
pub struct Field<'a> {
    pub key: &'a str,
    pub key_span: Span,
    pub node: &'a Node,
}

impl<'a> From<&'a Entry> for Field<'a> {
    fn from(entry: &'a Entry) -> Self {
        Self {
            key: &entry.key,
            key_span: entry.key_span,
            node: &entry.node,
        }
    }
}

impl<'a> Field<'a> {
    pub fn is_null(self) -> bool {
        matches!(self.node.value, Value::Null)
    }

    /// Where to point: at the value if it is short enough to mark, else at its key.
    pub fn span(self) -> Span {
        match self.node.value {
            Value::Scalar(_) => self.node.span,
            _ => self.key_span,
        }
    }

    pub fn text(self) -> Result<&'a str, Problem> {
        match &self.node.value {
            Value::Scalar(text) => Ok(text),
            _ => Err(self.wrong_type("one value", format_args!("write `{}: VALUE`", self.key))),
        }
    }

    pub fn name(self, form: &Form) -> Result<String, Problem> {
        let text = self.text()?;
        check_name(text, self.key, form, self.span())
    }

    pub fn one_of<T: Copy>(self, code: &'static str, choices: &[(&str, T)]) -> Result<T, Problem> {
        let text = self.text()?;
        choices
            .iter()
            .find(|(name, _)| *name == text)
            .map(|&(_, value)| value)
            .ok_or_else(|| {
                let names: Vec<_> = choices.iter().map(|&(name, _)| name).collect();
                let cause = format!("`{}` cannot be {}", self.key, quote(text));
                self.span().problem(code, cause, suggest(text, &names))
            })
    }

    /// The items of a list. A key with nothing after it holds an empty one.
    pub fn items(self) -> Result<impl ExactSizeIterator<Item = Self>, Problem> {
        let items: &[Node] = match &self.node.value {
            Value::List(items) => items,
            Value::Null => &[],
            _ => {
                let cure = format!(
                    "write `{}: [...]`, or start each item's line with `- `",
                    self.key
                );
                return Err(self.wrong_type("a list", cure));
            }
        };
        Ok(items.iter().map(move |node| Self {
            key: self.key,
            key_span: node.span,
            node,
        }))
    }

    pub fn entries(self) -> Result<&'a [Entry], Problem> {
        match &self.node.value {
            Value::Map(entries) => Ok(entries),
            Value::Null => Ok(&[]),
            _ => Err(self.wrong_type(
                "`key: value` pairs",
                "write `key: value`, with a space after the colon",
            )),
        }
    }

    /// A mapping that may hold only `keys`.
    pub fn mapping(self, keys: &[&str]) -> Result<Mapping<'a>, Problem> {
        let entries = self.entries()?;
        match entries.iter().find(|entry| !keys.contains(&&*entry.key)) {
            None => Ok(Mapping {
                parent: self,
                entries,
            }),
            Some(Entry { key, key_span, .. }) => {
                let cause = format!("unknown key {} in `{}`", quote(key), self.key);
                Err(key_span.problem("policy.unknown-key", cause, suggest(key, keys)))
            }
        }
    }

    pub fn labels(self, keys: &Form, values: &Form) -> Result<Labels, Problem> {
        let label = |field: Self| {
            let key = check_name(field.key, self.key, keys, field.key_span)?;
            Ok((key, field.name(values)?))
        };
        self.entries()?.iter().map(Self::from).map(label).collect()
    }

    fn wrong_type(self, wanted: &str, cure: impl std::fmt::Display) -> Problem {
        let found = match &self.node.value {
            Value::Null => "nothing".to_owned(),
            Value::Scalar(text) => quote(text),
            Value::List(_) => "a list".to_owned(),
            Value::Map(_) => "a mapping".to_owned(),
        };
        let cause = format!(
            "expected {wanted} in {}, but found {found}",
            quote(self.key)
        );
        self.span().problem("policy.wrong-type", cause, cure)
    }
}

/// A mapping with no unknown key.
pub struct Mapping<'a> {
    parent: Field<'a>,
    pub entries: &'a [Entry],
}

impl<'a> Mapping<'a> {
    pub fn get(&self, key: &str) -> Option<Field<'a>> {
        self.entries
            .iter()
            .find(|entry| &*entry.key == key)
            .map(Field::from)
    }

    pub fn optional<T>(
        &self,
        key: &str,
        read: impl FnOnce(Field<'a>) -> Result<T, Problem>,
    ) -> Result<Option<T>, Problem> {
        self.get(key).map(read).transpose()
    }

    pub fn required(&self, key: &str, example: &str) -> Result<Field<'a>, Problem> {
        self.get(key).ok_or_else(|| {
            let cause = format!("`{key}` is missing from `{}`", self.parent.key);
            self.parent.key_span.problem(
                "policy.missing-key",
                cause,
                format_args!("add a line such as `{key}: {example}`"),
            )
        })
    }
}

fn check_name(name: &str, key: &str, form: &Form, span: Span) -> Result<String, Problem> {
    if (form.accepts)(name) {
        return Ok(name.to_owned());
    }
    let cause = format!("{} is not valid in {}", quote(name), quote(key));
    Err(span.problem("policy.invalid-name", cause, form.cure))
}

/// The cure for a word that is not one of `known`.
pub fn suggest(word: &str, known: &[&str]) -> String {
    if let Some(name) = known.iter().find(|name| name.eq_ignore_ascii_case(word)) {
        return format!("letter case matters: write `{name}`");
    }
    if word.contains(|letter: char| letter.is_whitespace() && letter != ' ') {
        return "it holds a tab or a special space; YAML takes plain spaces only".to_owned();
    }
    let word: String = word.chars().take(64).collect();
    let distances = known
        .iter()
        .map(|name| (strsim::osa_distance(&word, name), name));
    match distances.min() {
        Some((distance, name)) if distance <= name.len().div_ceil(4) => {
            format!("did you mean `{name}`?")
        }
        _ => format!("use one of `{}`", known.join("`, `")),
    }
}
