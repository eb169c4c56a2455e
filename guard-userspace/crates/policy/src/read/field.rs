//! Typed access to YAML values, with a message for each way to get one wrong.

use std::fmt::Display;

use super::yaml::{MapEntry, Value, YamlNode};
use crate::{
    diagnostic::{Diagnostic, Span, quote},
    model::Labels,
    names::Form,
};

/// A value and its key, by which messages name it.
#[derive(Clone, Copy)]
pub struct Field<'a> {
    pub key: &'a str,
    pub key_span: Span,
    pub node: &'a YamlNode,
}

impl<'a> Field<'a> {
    /// A document or a list item. It has no key of its own, so messages call it `key`.
    pub fn unkeyed(key: &'a str, node: &'a YamlNode) -> Self {
        Self {
            key,
            key_span: node.span,
            node,
        }
    }

    pub fn is_null(self) -> bool {
        matches!(self.node.value, Value::Null)
    }

    /// Where a message points: at a scalar, or at the key of a value that may span lines.
    pub fn span(self) -> Span {
        match self.node.value {
            Value::Scalar(_) => self.node.span,
            _ => self.key_span,
        }
    }

    pub fn diagnose(
        self,
        code: &'static str,
        cause: impl Display,
        cure: impl Display,
    ) -> Diagnostic {
        self.span().diagnose(code, cause, cure)
    }

    pub fn diagnose_key(self, code: &'static str, cause: String, cure: &str) -> Diagnostic {
        self.key_span.diagnose(code, cause, cure)
    }

    pub fn text(self) -> Result<&'a str, Diagnostic> {
        match &self.node.value {
            Value::Scalar(text) => Ok(text),
            _ => Err(self.wrong_type("one value", format_args!("write `{}: VALUE`", self.key))),
        }
    }

    pub fn name(self, form: &Form) -> Result<String, Diagnostic> {
        check_name(self.text()?, self.key, form, self.span())
    }

    pub fn one_of<T: Copy>(
        self,
        code: &'static str,
        choices: &[(&str, T)],
    ) -> Result<T, Diagnostic> {
        let text = self.text()?;
        if let Some(&(_, value)) = choices.iter().find(|(name, _)| *name == text) {
            return Ok(value);
        }
        let names: Vec<_> = choices.iter().map(|&(name, _)| name).collect();
        let cause = format!("`{}` cannot be {}", self.key, quote(text));
        Err(self.diagnose(code, cause, suggest(text, &names)))
    }

    /// The items of a list. A key with no value counts as an empty list.
    pub fn items(self) -> Result<impl ExactSizeIterator<Item = Self>, Diagnostic> {
        let items: &[YamlNode] = match &self.node.value {
            Value::List(items) => items,
            Value::Null => &[],
            _ => {
                let key = self.key;
                let cure = format!("write `{key}: [...]`, or start each item's line with `- `");
                return Err(self.wrong_type("a list", cure));
            }
        };
        Ok(items.iter().map(move |node| Self::unkeyed(self.key, node)))
    }

    /// The entries of a mapping. A key with no value counts as an empty mapping.
    pub fn entries(self) -> Result<impl Iterator<Item = Self>, Diagnostic> {
        let entries: &[MapEntry] = match &self.node.value {
            Value::Map(entries) => entries,
            Value::Null => &[],
            _ => {
                let cure = "write `key: value`, with a space after the colon";
                return Err(self.wrong_type("`key: value` pairs", cure));
            }
        };
        Ok(entries.iter().map(|entry| Self {
            key: &entry.key,
            key_span: entry.key_span,
            node: &entry.node,
        }))
    }

    /// Requires a mapping that holds no key but `keys`.
    pub fn check_keys(self, keys: &[&str]) -> Result<(), Diagnostic> {
        let Some(unknown) = self.entries()?.find(|entry| !keys.contains(&entry.key)) else {
            return Ok(());
        };
        let cause = format!("unknown key {} in `{}`", quote(unknown.key), self.key);
        Err(unknown.diagnose_key("policy.unknown-key", cause, &suggest(unknown.key, keys)))
    }

    /// `None` if the key is missing, or this is not a mapping.
    pub fn get(self, key: &str) -> Option<Self> {
        self.entries().ok()?.find(|entry| entry.key == key)
    }

    pub fn required(self, key: &str, example: &str) -> Result<Self, Diagnostic> {
        self.get(key).ok_or_else(|| {
            let cause = format!("`{key}` is missing from `{}`", self.key);
            let cure = format!("add a line such as `{key}: {example}`");
            self.diagnose_key("policy.missing-key", cause, &cure)
        })
    }

    pub fn optional_name(self, key: &str, form: &Form) -> Result<Option<String>, Diagnostic> {
        self.get(key).map(|it| it.name(form)).transpose()
    }

    pub fn optional_choice<T: Copy>(
        self,
        key: &str,
        choices: &[(&str, T)],
    ) -> Result<Option<T>, Diagnostic> {
        let read = |it: Self| it.one_of("policy.invalid-value", choices);
        self.get(key).map(read).transpose()
    }

    pub fn optional_bool(self, key: &str) -> Result<Option<bool>, Diagnostic> {
        self.optional_choice(key, &[("true", true), ("false", false)])
    }

    /// The items under `key`, or none if it is missing.
    pub fn list(self, key: &str) -> Result<Vec<Self>, Diagnostic> {
        let items = self.get(key).map(Self::items).transpose()?;
        Ok(items.into_iter().flatten().collect())
    }

    /// The labels under `key`, or none if it is missing.
    pub fn labels(self, key: &str, keys: &Form, values: &Form) -> Result<Labels, Diagnostic> {
        let label = |it: Self| {
            Ok((
                check_name(it.key, key, keys, it.key_span)?,
                it.name(values)?,
            ))
        };
        let entries = self.get(key).map(Self::entries).transpose()?;
        entries.into_iter().flatten().map(label).collect()
    }

    fn wrong_type(self, wanted: &str, cure: impl Display) -> Diagnostic {
        let found = match &self.node.value {
            Value::Null => "nothing".to_owned(),
            Value::Scalar(text) => quote(text),
            Value::List(_) => "a list".to_owned(),
            Value::Map(_) => "a mapping".to_owned(),
        };
        let key = quote(self.key);
        let cause = format!("expected {wanted} in {key}, but found {found}");
        self.diagnose("policy.wrong-type", cause, cure)
    }
}

fn check_name(name: &str, key: &str, form: &Form, span: Span) -> Result<String, Diagnostic> {
    if (form.accepts)(name) {
        return Ok(name.to_owned());
    }
    let cause = format!("{} is not valid in {}", quote(name), quote(key));
    Err(span.diagnose("policy.invalid-name", cause, form.cure))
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
