//! The Python literals that an .npy header is made of.

use std::{fmt::Write, str::Chars};

use crate::{
    error::{Error, Result, err},
    limits::Limits,
};

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Literal {
    None,
    Bool(bool),
    Int(i64),
    Str(String),
    Tuple(Vec<Literal>),
    List(Vec<Literal>),
    Dict(Vec<(Literal, Literal)>),
}

struct Parser<'a> {
    rest: &'a str,
    limits: &'a Limits,
    nodes: u64,
}

pub(super) fn parse(text: &str, limits: &Limits) -> Result<Literal> {
    let mut parser = Parser { rest: text, limits, nodes: 0 };
    let literal = parser.literal(0)?;
    if parser.rest.trim_start().is_empty() { Ok(literal) } else { Err(parser.expected("the end")) }
}

impl Parser<'_> {
    fn expected(&self, what: &str) -> Error {
        let found: String = self.rest.trim().chars().take(24).collect();
        err!(Corrupt, "the .npy header is no Python literal: expected {what} at {found:?}")
    }

    fn takes(&mut self, token: &str) -> bool {
        self.rest = self.rest.trim_start();
        self.rest.strip_prefix(token).map(|rest| self.rest = rest).is_some()
    }

    /// Items up to `close`, and whether there was any comma.
    fn items<T>(&mut self, close: &str, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<(Vec<T>, bool)> {
        let mut items = Vec::new();
        while !self.takes(close) {
            items.push(item(self)?);
            if self.takes(close) {
                let has_comma = items.len() > 1;
                return Ok((items, has_comma));
            } else if !self.takes(",") {
                return Err(self.expected(&format!("',' or '{close}'")));
            }
        }
        Ok((items, true))
    }

    fn literal(&mut self, depth: usize) -> Result<Literal> {
        self.nodes += 1;
        self.limits.check_nesting(depth)?;
        self.limits.check_nodes(self.nodes)?;
        let inner = |parser: &mut Self| parser.literal(depth + 1);
        if self.takes("(") {
            let (mut items, has_comma) = self.items(")", inner)?;
            Ok(if has_comma { Literal::Tuple(items) } else { items.remove(0) })
        } else if self.takes("[") {
            Ok(Literal::List(self.items("]", inner)?.0))
        } else if self.takes("{") {
            let entry = |parser: &mut Self| {
                let key = inner(parser)?;
                if parser.takes(":") { Ok((key, inner(parser)?)) } else { Err(parser.expected("':'")) }
            };
            Ok(Literal::Dict(self.items("}", entry)?.0))
        } else if self.takes("True") {
            Ok(Literal::Bool(true))
        } else if self.takes("False") {
            Ok(Literal::Bool(false))
        } else if self.takes("None") {
            Ok(Literal::None)
        } else {
            self.string().or_else(|| self.integer()).ok_or_else(|| self.expected("a value"))
        }
    }

    fn integer(&mut self) -> Option<Literal> {
        let len = self.rest.find(|c: char| !c.is_ascii_digit() && c != '-').unwrap_or(self.rest.len());
        let value = self.rest[..len].parse().ok()?;
        // Python 2 marks long integers.
        self.rest = self.rest[len..].strip_prefix(['L', 'l']).unwrap_or(&self.rest[len..]);
        Some(Literal::Int(value))
    }

    fn string(&mut self) -> Option<Literal> {
        let mut chars = self.rest.strip_prefix(['u', 'U', 'b']).unwrap_or(self.rest).chars();
        let quote = chars.next().filter(|c| matches!(c, '\'' | '"'))?;
        let mut text = String::new();
        loop {
            match chars.next()? {
                c if c == quote => break,
                '\\' => unescape(&mut chars, &mut text)?,
                c => text.push(c),
            }
        }
        self.rest = chars.as_str();
        Some(Literal::Str(text))
    }
}

fn unescape(chars: &mut Chars<'_>, text: &mut String) -> Option<()> {
    let escape = chars.as_str();
    let (digits, radix) = match chars.next()? {
        'x' => (1..3, 16),
        'u' => (1..5, 16),
        'U' => (1..9, 16),
        '0'..='7' => (0..escape.bytes().take(3).take_while(|digit| matches!(digit, b'0'..=b'7')).count(), 8),
        letter => {
            match "\\'\"abfnrtv".find(letter) {
                Some(at) => text.push(b"\\'\"\x07\x08\x0C\n\r\t\x0B"[at].into()),
                None => text.extend(['\\', letter]),
            }
            return Some(());
        }
    };
    text.push(char::from_u32(u32::from_str_radix(escape.get(digits.clone())?, radix).ok()?)?);
    *chars = escape[digits.end..].chars();
    Some(())
}

/// `text` as a Python string literal.
pub(super) fn quote(text: &str) -> String {
    let mut quoted = String::from('\'');
    for c in text.chars() {
        match c {
            '\\' | '\'' => quoted.extend(['\\', c]),
            _ if c.is_control() => drop(write!(quoted, "\\x{:02x}", c as u32)),
            _ => quoted.push(c),
        }
    }
    quoted + "'"
}
