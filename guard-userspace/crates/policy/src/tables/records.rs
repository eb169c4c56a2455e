//! The part of the table that comes before the automaton.

use std::collections::HashMap;

use guard_common::matcher::table::header;

/// The header, then records that are each stored once.
pub struct TableRecords {
    words: Vec<u64>,
    offsets: HashMap<Box<[u64]>, u32>,
}

impl TableRecords {
    pub fn new() -> Self {
        Self {
            words: vec![0; header::LEN as usize],
            offsets: HashMap::new(),
        }
    }

    /// Sets bits in a word of the header.
    pub fn set(&mut self, offset: u32, bits: u64) {
        self.words[offset as usize] |= bits;
    }

    /// The offset of a record with these words.
    pub fn intern(&mut self, record: &[u64]) -> u32 {
        if let Some(&offset) = self.offsets.get(record) {
            return offset;
        }
        let offset = self.words.len() as u32;
        self.words.extend_from_slice(record);
        self.offsets.insert(record.into(), offset);
        offset
    }

    pub fn len(&self) -> usize {
        self.words.len()
    }

    pub fn into_words(self) -> Vec<u64> {
        self.words
    }
}
