//! Finds field offsets and function ids in the kernel's type information (BTF).
//!
//! aya's parser does not serve: it keeps a structure's members private, and parses every type.

use std::collections::HashSet;

use anyhow::{Context, Result, ensure};

pub const PATH: &str = "/sys/kernel/btf/vmlinux";

const MAGIC: u16 = 0xeb9f;
const POINTER: u32 = 2;
const ARRAY: u32 = 3;
const STRUCT: u32 = 4;
const UNION: u32 = 5;
const ENUM: u32 = 6;
const FUNC: u32 = 12;
/// `typedef`, `volatile`, `const`, `restrict` and type tags.
const ALIASES: [u32; 5] = [8, 9, 10, 11, 18];
/// Far longer than any chain of aliases in a kernel.
const MAX_ALIASES: usize = 16;

pub struct Btf {
    bytes: Vec<u8>,
    strings: usize,
    /// Where each type starts, by id.
    types: Vec<u32>,
    /// The [`prefix`] of each name, with its id. Hashing every name would be too slow.
    structures: Vec<(u64, u32)>,
    functions: Vec<(u64, u32)>,
}

/// How many arguments a function takes, and the structure that the first points to.
#[derive(Clone, Copy)]
pub struct Prototype {
    pub arguments: u32,
    pub first: &'static str,
}

/// A type's fixed part.
#[derive(Clone, Copy)]
struct BtfType {
    at: usize,
    name: u32,
    kind: u32,
    items: u32,
    size_or_target: u32,
}

/// A member, or an element of one.
#[derive(Clone, Copy)]
struct BtfField {
    offset: u32,
    type_id: u32,
}

impl Btf {
    pub fn parse(bytes: Vec<u8>) -> Result<Self> {
        ensure!(
            bytes.starts_with(&MAGIC.to_ne_bytes()),
            "it does not start like BTF"
        );
        let mut btf = Self {
            bytes,
            strings: 0,
            types: vec![0],
            structures: Vec::new(),
            functions: Vec::new(),
        };
        btf.index()
            .context("it is cut short, or has a kind of type that is too new")?;
        Ok(btf)
    }

    fn index(&mut self) -> Option<()> {
        let header = self.word(4)? as usize;
        let mut at = header + self.word(8)? as usize;
        let end = at + self.word(12)? as usize;
        self.strings = header + self.word(16)? as usize;
        while at < end {
            self.types.push(u32::try_from(at).ok()?);
            let found = self.type_at(at)?;
            if matches!(found.kind, STRUCT | ENUM | FUNC) {
                let name = self.bytes.get(self.strings + found.name as usize..)?;
                let entry = (prefix(name), self.types.len() as u32 - 1);
                match found.kind {
                    FUNC => self.functions.push(entry),
                    _ => self.structures.push(entry),
                }
            }
            let (extra, each) = match found.kind {
                1 | 14 | 17 => (4, 0),
                ARRAY => (12, 0),
                STRUCT | UNION | 15 | 19 => (0, 12),
                ENUM | 13 => (0, 8),
                2 | 7..=12 | 16 | 18 => (0, 0),
                newer => self.described_size(header, newer)?,
            };
            at += 12 + extra + each * found.items as usize;
        }
        (at <= self.bytes.len()).then_some(())
    }

    /// Recent kernels describe the size of each kind, for parsers that predate it.
    fn described_size(&self, header: usize, kind: u32) -> Option<(usize, usize)> {
        if header < 32 || 4 * kind >= self.word(28)? {
            return None;
        }
        let [extra, each, ..] = self
            .word(header + self.word(24)? as usize + 4 * kind as usize)?
            .to_ne_bytes();
        Some((extra.into(), each.into()))
    }

    pub fn function(&self, name: &str) -> Option<u32> {
        self.named(FUNC, name).next()
    }

    /// The functions with this name and prototype. Static functions may share a name, and link-time
    /// optimisation adds a suffix to it.
    pub fn functions(&self, name: &str, prototype: Prototype) -> Vec<u32> {
        let optimised = format!("{name}.llvm.");
        let is_named = |function: BtfType| {
            let text = self.bytes.get(self.strings + function.name as usize..);
            self.string_is(function.name, name)
                || text.is_some_and(|text| text.starts_with(optimised.as_bytes()))
        };
        let has_prototype = |function: BtfType| {
            let signature = self.resolve(function.size_or_target)?;
            let first = self.resolve(self.word(signature.at + 16)?)?;
            let target = self.resolve(first.size_or_target)?;
            Some(
                signature.items == prototype.arguments
                    && first.kind == POINTER
                    && self.string_is(target.name, prototype.first),
            )
        };
        let starts = [prefix(name.as_bytes()), prefix(optimised.as_bytes())];
        let candidates = (self.functions.iter()).filter(|(prefix, _)| starts.contains(prefix));
        let fits = |&id: &u32| {
            (self.resolve(id))
                .is_some_and(|found| is_named(found) && has_prototype(found) == Some(true))
        };
        candidates.map(|&(_, id)| id).filter(fits).collect()
    }

    pub fn size_of(&self, structure: &str) -> Option<u32> {
        let id = self.named(STRUCT, structure).next()?;
        Some(self.resolve(id)?.size_or_target)
    }

    pub fn enumerator(&self, enumeration: &str, name: &str) -> Option<u32> {
        let found = self.resolve(self.named(ENUM, enumeration).next()?)?;
        let mut items = (0..found.items as usize).map(|index| found.at + 12 + 8 * index);
        let at = items.find(|&at| self.word(at).is_some_and(|it| self.string_is(it, name)))?;
        self.word(at + 4)
    }

    /// The byte offset of a path such as `mm_struct.rss_stat.1.count`.
    pub fn offset(&self, path: &str) -> Option<u32> {
        let (structure, members) = path.split_once('.')?;
        // Drivers reuse the names of core structures.
        self.named(STRUCT, structure).find_map(|type_id| {
            let field =
                members
                    .split('.')
                    .try_fold(BtfField { offset: 0, type_id }, |outer, step| {
                        match step.parse() {
                            Ok(index) => self.element(outer, index),
                            Err(_) => self.member(outer, step),
                        }
                    });
            Some(field?.offset)
        })
    }

    /// Also looks inside anonymous members, each type once, since damaged types may form a loop.
    fn member(&self, outer: BtfField, name: &str) -> Option<BtfField> {
        let (mut pending, mut seen) = (vec![outer], HashSet::new());
        while let Some(outer) = pending.pop() {
            let is_new = |it: &BtfType| matches!(it.kind, STRUCT | UNION) && seen.insert(it.at);
            let Some(parent) = self.resolve(outer.type_id).filter(is_new) else {
                continue;
            };
            for at in (0..parent.items as usize).map(|index| parent.at + 12 + 12 * index) {
                let bits = self.word(at + 8)? & 0xff_ffff;
                let field = BtfField {
                    offset: outer.offset.checked_add(bits / 8)?,
                    type_id: self.word(at + 4)?,
                };
                match self.word(at)? {
                    0 => pending.push(field),
                    text if self.string_is(text, name) => return Some(field),
                    _ => {}
                }
            }
        }
        None
    }

    /// An element of an array of structures or integers.
    fn element(&self, outer: BtfField, index: u32) -> Option<BtfField> {
        let array = self
            .resolve(outer.type_id)
            .filter(|array| array.kind == ARRAY)?;
        let type_id = self.word(array.at + 12)?;
        let within = index.checked_mul(self.resolve(type_id)?.size_or_target)?;
        let offset = outer.offset.checked_add(within)?;
        Some(BtfField { offset, type_id })
    }

    fn named(&self, kind: u32, name: &str) -> impl Iterator<Item = u32> {
        let index = match kind {
            FUNC => &self.functions,
            _ => &self.structures,
        };
        let wanted = prefix(name.as_bytes());
        let candidates = index.iter().filter(move |&&(prefix, _)| prefix == wanted);
        candidates.map(|&(_, id)| id).filter(move |&id| {
            self.resolve(id)
                .is_some_and(|found| found.kind == kind && self.string_is(found.name, name))
        })
    }

    fn resolve(&self, mut id: u32) -> Option<BtfType> {
        for _ in 0..MAX_ALIASES {
            let found = self.type_at(*self.types.get(id as usize).filter(|_| id != 0)? as usize)?;
            if !ALIASES.contains(&found.kind) {
                return Some(found);
            }
            id = found.size_or_target;
        }
        None
    }

    fn type_at(&self, at: usize) -> Option<BtfType> {
        let info = self.word(at + 4)?;
        Some(BtfType {
            at,
            name: self.word(at)?,
            kind: info >> 24 & 0x7f,
            items: info & 0xff_ffff,
            size_or_target: self.word(at + 8)?,
        })
    }

    fn string_is(&self, string: u32, name: &str) -> bool {
        let start = self.strings + string as usize;
        self.bytes.get(start + name.len()) == Some(&0)
            && self.bytes[start..].starts_with(name.as_bytes())
    }

    fn word(&self, at: usize) -> Option<u32> {
        Some(u32::from_ne_bytes(*self.bytes.get(at..)?.first_chunk()?))
    }
}

/// The first eight bytes of a name, which may be zero-terminated.
fn prefix(name: &[u8]) -> u64 {
    let letters = name.iter().take(8).take_while(|&&byte| byte != 0);
    letters.fold(0, |prefix, &byte| prefix << 8 | u64::from(byte))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `struct outer { long a; union { long b[4]; }; }` and `f()`.
    fn sample() -> Vec<u8> {
        let types: Vec<u32> = [
            &[0, 1 << 24, 8, 64][..],
            &[0, ARRAY << 24, 0, 1, 1, 4],
            &[0, UNION << 24 | 1, 32, 9, 2, 0],
            &[1, STRUCT << 24 | 2, 40, 7, 1, 0, 0, 3, 64],
            &[11, FUNC << 24, 0],
        ]
        .concat();
        assemble(&types, b"\0outer\0a\0b\0f\0")
    }

    fn assemble(types: &[u32], strings: &[u8]) -> Vec<u8> {
        let len = 4 * types.len() as u32;
        let header = [
            u32::from(MAGIC) | 1 << 16,
            24,
            0,
            len,
            len,
            strings.len() as u32,
        ];
        [
            bytemuck::cast_slice(&header),
            bytemuck::cast_slice(types),
            strings,
        ]
        .concat()
    }

    #[test]
    fn a_function_is_known_by_its_prototype_and_despite_a_suffix() {
        let types = [
            &[1, STRUCT << 24, 0][..],
            &[6, STRUCT << 24, 0],
            &[0, POINTER << 24, 1],
            &[0, POINTER << 24, 2],
            // 5 takes two files, 6 two others, and 7 one file.
            &[0, 13 << 24 | 2, 0, 0, 3, 0, 3],
            &[0, 13 << 24 | 2, 0, 0, 4, 0, 4],
            &[0, 13 << 24 | 1, 0, 0, 3],
            &[10, FUNC << 24, 6],
            &[10, FUNC << 24, 7],
            &[10, FUNC << 24, 5],
            &[15, FUNC << 24, 5],
            &[27, FUNC << 24, 5],
        ];
        let strings = b"\0file\0kvm\0read\0read.llvm.7\0read_more\0";
        let btf = Btf::parse(assemble(&types.concat(), strings)).unwrap();
        let prototype = Prototype {
            arguments: 2,
            first: "file",
        };
        assert_eq!(btf.functions("read", prototype), [10, 11]);
    }

    #[test]
    fn offsets_descend_into_anonymous_members_and_arrays() {
        let btf = Btf::parse(sample()).unwrap();
        assert_eq!(btf.offset("outer.a"), Some(0));
        assert_eq!(btf.offset("outer.b.2"), Some(24));
        assert_eq!(btf.offset("outer.c"), None);
        assert_eq!(btf.size_of("outer"), Some(40));
        assert_eq!((btf.function("f"), btf.function("outer")), (Some(5), None));
    }

    #[test]
    fn damaged_types_neither_overflow_nor_loop() {
        // `struct a` has `struct a b[]`, of 4 GiB each, and eight anonymous members of its own type.
        let mut types = vec![1, STRUCT << 24 | 9, u32::MAX, 3, 2, 0];
        types.extend([0, 1, 0].repeat(8));
        types.extend([0, ARRAY << 24, 0, 1, 1, 4]);
        let btf = Btf::parse(assemble(&types, b"\0a\0b\0")).unwrap();
        assert_eq!(
            ["a.b.0", "a.b.2", "a.c"].map(|it| btf.offset(it)),
            [Some(0), None, None]
        );

        // A kind that is too new, whose size is described 4 GiB away.
        let words = [
            MAGIC.into(),
            32,
            0,
            12,
            12,
            0,
            u32::MAX,
            u32::MAX,
            0,
            99 << 24,
            0,
        ];
        assert!(Btf::parse(bytemuck::cast_slice::<u32, u8>(&words).into()).is_err());
    }

    #[test]
    fn cut_input_never_yields_a_function() {
        let whole = sample();
        for len in 0..whole.len() {
            assert!(
                Btf::parse(whole[..len].to_vec())
                    .ok()
                    .and_then(|btf| btf.function("f"))
                    .is_none()
            );
        }
    }
}
