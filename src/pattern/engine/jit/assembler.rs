//! A short way to write Cranelift's instructions. Every value is a 64-bit word, and a truth is 0 or 1.

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{F64, I32, I64};
use cranelift_codegen::ir::{AbiParam, Block, InstBuilder, JumpTableData, MemFlagsData, Signature, Value as Word};
use cranelift_frontend::{FunctionBuilder, Variable};

use crate::pattern::scalar::Arithmetic;

pub(super) const WORD: usize = size_of::<u64>();

/// A wrapper of Cranelift's builder whose methods accept any [`Operand`].
pub(super) struct Assembler<'a> {
    pub builder: FunctionBuilder<'a>,
}

/// A word, a number, or what a variable now holds.
pub(super) trait Operand: Copy {
    fn word(self, code: &mut Assembler<'_>) -> Word;
}

impl Operand for Word {
    fn word(self, _: &mut Assembler<'_>) -> Word {
        self
    }
}

impl Operand for i64 {
    fn word(self, code: &mut Assembler<'_>) -> Word {
        code.builder.ins().iconst(I64, self)
    }
}

impl Operand for Variable {
    fn word(self, code: &mut Assembler<'_>) -> Word {
        code.builder.use_var(self)
    }
}

macro_rules! binary {
    ($($name:ident: $instruction:ident),*) => {$(
        pub fn $name(&mut self, a: impl Operand, b: impl Operand) -> Word {
            let (a, b) = (a.word(self), b.word(self));
            self.builder.ins().$instruction(a, b)
        }
    )*};
}

impl Assembler<'_> {
    binary!(add: iadd, subtract: isub, multiply: imul, divide: sdiv, larger: umax, shift_right: sshr);
    binary!(and: band, or: bor, xor: bxor);

    pub fn word(&mut self, operand: impl Operand) -> Word {
        operand.word(self)
    }

    pub fn not(&mut self, truth: Word) -> Word {
        self.is(truth, IntCC::Equal, 0)
    }

    pub fn is(&mut self, a: impl Operand, comparison: IntCC, b: impl Operand) -> Word {
        let (a, b) = (a.word(self), b.word(self));
        let truth = self.builder.ins().icmp(comparison, a, b);
        self.builder.ins().uextend(I64, truth)
    }

    pub fn select(&mut self, condition: Word, then: impl Operand, otherwise: impl Operand) -> Word {
        let (then, otherwise) = (then.word(self), otherwise.word(self));
        self.builder.ins().select(condition, then, otherwise)
    }

    /// The result, and whether it is wrong.
    pub fn checked(&mut self, operation: Arithmetic, a: Word, b: Word) -> (Word, Word) {
        let (result, overflows) = match operation {
            Arithmetic::Add => self.builder.ins().sadd_overflow(a, b),
            Arithmetic::Subtract => self.builder.ins().ssub_overflow(a, b),
            Arithmetic::Multiply => self.builder.ins().smul_overflow(a, b),
            Arithmetic::Divide => {
                let (by_zero, of_lowest) = (self.is(b, IntCC::Equal, 0), self.is(a, IntCC::Equal, i64::MIN));
                let could_trap = self.or(by_zero, of_lowest);
                let divisor = self.select(could_trap, 1, b);
                return (self.divide(a, divisor), could_trap);
            }
        };
        (result, self.builder.ins().uextend(I64, overflows))
    }

    /// Arithmetic on two doubles, which are passed and returned as their bits.
    pub fn floating(&mut self, operation: Arithmetic, a: Word, b: Word) -> Word {
        let [a, b] = [a, b].map(|bits| self.builder.ins().bitcast(F64, MemFlagsData::new(), bits));
        let result = match operation {
            Arithmetic::Add => self.builder.ins().fadd(a, b),
            Arithmetic::Subtract => self.builder.ins().fsub(a, b),
            Arithmetic::Multiply => self.builder.ins().fmul(a, b),
            Arithmetic::Divide => self.builder.ins().fdiv(a, b),
        };
        self.builder.ins().bitcast(I64, MemFlagsData::new(), result)
    }

    pub fn absolute(&mut self, integer: Word) -> Word {
        self.builder.ins().iabs(integer)
    }

    pub fn double_of(&mut self, integer: Word) -> Word {
        let double = self.builder.ins().fcvt_from_sint(F64, integer);
        self.builder.ins().bitcast(I64, MemFlagsData::new(), double)
    }

    pub fn load(&mut self, address: Word, offset: usize) -> Word {
        self.builder.ins().load(I64, MemFlagsData::trusted(), address, offset as i32)
    }

    /// A load from memory that does not change during a call, so that two such loads can be made one.
    pub fn read(&mut self, address: Word, offset: usize) -> Word {
        self.builder.ins().load(I64, MemFlagsData::trusted().with_readonly(), address, offset as i32)
    }

    pub fn store(&mut self, address: Word, offset: usize, value: impl Operand) {
        let value = value.word(self);
        self.builder.ins().store(MemFlagsData::trusted(), value, address, offset as i32);
    }

    pub fn variable(&mut self) -> Variable {
        self.builder.declare_var(I64)
    }

    pub fn set(&mut self, variable: Variable, value: impl Operand) {
        let value = value.word(self);
        self.builder.def_var(variable, value);
    }

    pub fn increase(&mut self, variable: Variable, by: impl Operand) {
        let sum = self.add(variable, by);
        self.set(variable, sum);
    }

    /// Calls a function of words with the C convention. What it returns means nothing if the function has no result.
    pub fn call(&mut self, function: *const (), arguments: &[Word]) -> Word {
        let signature = self.builder.import_signature(Signature {
            params: vec![AbiParam::new(I64); arguments.len()],
            returns: vec![AbiParam::new(I64)],
            call_conv: self.builder.func.signature.call_conv,
        });
        let function = self.word(function as i64);
        let call = self.builder.ins().call_indirect(signature, function, arguments);
        self.builder.inst_results(call)[0]
    }

    pub fn block(&mut self) -> Block {
        self.builder.create_block()
    }

    pub fn cold_block(&mut self) -> Block {
        let block = self.block();
        self.builder.set_cold_block(block);
        block
    }

    pub fn enter(&mut self, block: Block) {
        self.builder.switch_to_block(block);
    }

    pub fn jump(&mut self, block: Block) {
        self.builder.ins().jump(block, &[]);
    }

    /// Goes to `block` if `condition` is not 0, and otherwise on.
    pub fn leave_if(&mut self, condition: Word, block: Block) {
        let next = self.block();
        self.builder.ins().brif(condition, block, &[], next, &[]);
        self.enter(next);
    }

    pub fn leave_unless(&mut self, condition: Word, block: Block) {
        let next = self.block();
        self.builder.ins().brif(condition, next, &[], block, &[]);
        self.enter(next);
    }

    /// Goes to the block that has the number `key`, or to the last one.
    pub fn switch(&mut self, key: Word, blocks: &[(u32, Block)]) {
        /// Up to so many comparisons are predicted better than one jump through a table.
        const FEW: usize = 4;
        let Some((&(_, last), others)) = blocks.split_last() else { return };
        if blocks.len() <= FEW {
            for &(number, block) in others {
                let is_wanted = self.is(key, IntCC::Equal, i64::from(number));
                self.leave_if(is_wanted, block);
            }
            return self.jump(last);
        }
        let mut table = vec![last; others.iter().map(|(number, _)| *number as usize + 1).max().unwrap_or(0)];
        others.iter().for_each(|&(number, block)| table[number as usize] = block);
        let mut call = |block| self.builder.func.dfg.block_call(block, &[]);
        let table = JumpTableData::new(call(last), &Vec::from_iter(table.into_iter().map(call)));
        let (table, key) = (self.builder.create_jump_table(table), self.builder.ins().ireduce(I32, key));
        self.builder.ins().br_table(key, table);
    }
}
