//! Reads a pickle as data. Nothing that it names is looked up or called.

use std::collections::HashMap;

/// The position of an [`Item`] in its [`Pickle`]. Items refer to each other by it, so that a deep
/// or a cyclic structure costs no more than its bytes.
pub(super) type Id = usize;

pub(super) enum Item<'a> {
    Int(i64),
    Text(&'a str),
    /// The name of a class or a function, without its module.
    Global(&'a str),
    /// A tuple or a list. A dict is its keys and values in turn.
    Sequence(Vec<Id>),
    Call {
        function: Id,
        arguments: Id,
    },
    /// A reference to something outside the pickle, as PyTorch has one for each storage.
    Persistent(Id),
    /// A value that no tensor is described by.
    Other,
}

#[derive(Default)]
pub(super) struct Pickle<'a> {
    items: Vec<Item<'a>>,
    stack: Vec<Id>,
    marks: Vec<usize>,
    memo: HashMap<usize, Id>,
    rest: &'a [u8],
}

impl<'a> Pickle<'a> {
    /// The items and the outermost one, if `bytes` are a pickle as `torch.save` writes them.
    pub(super) fn read(bytes: &'a [u8]) -> Option<(Self, Id)> {
        const STOP: u8 = b'.';
        let mut pickle = Self { rest: bytes, ..Self::default() };
        loop {
            match pickle.array()? {
                [STOP] => return pickle.stack.pop().map(|root| (pickle, root)),
                [opcode] => pickle.step(opcode)?,
            }
        }
    }

    pub(super) fn item(&self, id: Id) -> &Item<'a> {
        &self.items[id]
    }

    pub(super) fn sequence(&self, id: Id) -> Option<&[Id]> {
        let Item::Sequence(members) = self.item(id) else { return None };
        Some(members)
    }

    pub(super) fn count(&self, id: Id) -> Option<usize> {
        let Item::Int(number) = self.item(id) else { return None };
        usize::try_from(*number).ok()
    }

    /// The name of the function that would be called, and its arguments.
    pub(super) fn call(&self, id: Id) -> Option<(&'a str, &[Id])> {
        let Item::Call { function, arguments } = self.item(id) else { return None };
        let Item::Global(name) = self.item(*function) else { return None };
        Some((name, self.sequence(*arguments)?))
    }

    /// The comments give the names that Python's `pickletools` has for the opcodes.
    fn step(&mut self, opcode: u8) -> Option<()> {
        let item = match opcode {
            // PROTO
            0x80 => return self.take(1).map(drop),
            // MARK
            b'(' => {
                self.marks.push(self.stack.len());
                return Some(());
            }
            // BINPUT, LONG_BINPUT
            b'q' | b'r' => {
                let key = self.unsigned(if opcode == b'q' { 1 } else { 4 })?;
                self.memo.insert(key, *self.stack.last()?);
                return Some(());
            }
            // BINGET, LONG_BINGET
            b'h' | b'j' => {
                let key = self.unsigned(if opcode == b'h' { 1 } else { 4 })?;
                self.stack.push(*self.memo.get(&key)?);
                return Some(());
            }
            // APPEND, SETITEM, and APPENDS or SETITEMS
            b'a' => return self.pop(1).and_then(|members| self.extend(members)),
            b's' => return self.pop(2).and_then(|members| self.extend(members)),
            b'e' | b'u' => return self.pop_to_mark().and_then(|members| self.extend(members)),
            // BUILD
            b'b' => return self.pop(1).map(drop),
            // NONE, NEWTRUE, NEWFALSE
            b'N' | 0x88 | 0x89 => Item::Other,
            // BINFLOAT
            b'G' => self.take(8).map(|_| Item::Other)?,
            // BININT1, BININT2, BININT
            b'K' => Item::Int(u8::from_le_bytes(self.array()?).into()),
            b'M' => Item::Int(u16::from_le_bytes(self.array()?).into()),
            b'J' => Item::Int(i32::from_le_bytes(self.array()?).into()),
            // LONG1
            0x8a => self.long()?,
            // BINUNICODE
            b'X' => {
                let len = self.unsigned(4)?;
                Item::Text(str::from_utf8(self.take(len)?).ok()?)
            }
            // GLOBAL
            b'c' => {
                let _module = self.line()?;
                Item::Global(self.line()?)
            }
            // EMPTY_TUPLE, EMPTY_LIST, EMPTY_DICT
            b')' | b']' | b'}' => Item::Sequence(Vec::new()),
            // TUPLE1 to TUPLE3, TUPLE
            0x85..=0x87 => Item::Sequence(self.pop(usize::from(opcode - 0x84))?),
            b't' => Item::Sequence(self.pop_to_mark()?),
            // REDUCE, NEWOBJ
            b'R' | 0x81 => {
                let arguments = self.stack.pop()?;
                Item::Call { function: self.stack.pop()?, arguments }
            }
            // BINPERSID
            b'Q' => Item::Persistent(self.stack.pop()?),
            _ => return None,
        };
        self.stack.push(self.items.len());
        self.items.push(item);
        Some(())
    }

    fn extend(&mut self, members: Vec<Id>) -> Option<()> {
        if let Item::Sequence(sequence) = &mut self.items[*self.stack.last()?] {
            sequence.extend(members);
        }
        Some(())
    }

    fn pop(&mut self, count: usize) -> Option<Vec<Id>> {
        Some(self.stack.split_off(self.stack.len().checked_sub(count)?))
    }

    fn pop_to_mark(&mut self) -> Option<Vec<Id>> {
        let mark = self.marks.pop()?;
        self.pop(self.stack.len().checked_sub(mark)?)
    }

    fn take(&mut self, len: usize) -> Option<&'a [u8]> {
        self.rest.split_off(..len)
    }

    fn array<const LEN: usize>(&mut self) -> Option<[u8; LEN]> {
        self.take(LEN)?.try_into().ok()
    }

    fn unsigned(&mut self, len: usize) -> Option<usize> {
        Some(self.take(len)?.iter().rev().fold(0, |high, &byte| high << 8 | usize::from(byte)))
    }

    fn long(&mut self) -> Option<Item<'a>> {
        let len = self.unsigned(1)?;
        let digits = self.take(len)?;
        let is_negative = digits.last().is_some_and(|&byte| byte >= 0x80);
        let mut bytes = [if is_negative { 0xff } else { 0 }; 8];
        let Some(low) = bytes.get_mut(..len) else { return Some(Item::Other) };
        low.copy_from_slice(digits);
        Some(Item::Int(i64::from_le_bytes(bytes)))
    }

    fn line(&mut self) -> Option<&'a str> {
        let len = self.rest.iter().position(|&byte| byte == b'\n')?;
        str::from_utf8(&self.take(len + 1)?[..len]).ok()
    }
}
