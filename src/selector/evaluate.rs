//! Evaluation in SQL's logic of three values, where `None` is unknown.
//!
//! Each term reads the message for itself, which allocates nothing, for as long as [`BUDGET`] lasts. After that the
//! terms share their work through a [`EvaluationCache`], so that the time does not grow as terms times the size of the message.

use std::cell::{Cell, OnceCell, RefCell};
use std::ptr;

use super::expression::Expression;
use super::like::{self, LikePattern};
use super::scalar::{Comparison, Number, Operator, Scalar};
use crate::message::{Properties, Property, Table, Value};
use crate::sys::hash::HashMap;

/// In JMS every message has a priority, and it is this one unless its sender sets another.
const DEFAULT_PRIORITY: u8 = 4;
/// The work that one evaluation may do without a cache. A unit is about that of searching one byte.
const BUDGET: usize = 1 << 20;
/// For each byte of a text that is read as a number. Some fractions of 25 characters take microseconds to round.
const NUMBER_COST: usize = 128;

impl Expression {
    pub fn selects(&self, properties: Properties<'_>) -> bool {
        self.evaluate(properties, BUDGET) == Some(true)
    }

    /// The result is the same with any `budget`.
    #[inline]
    pub(super) fn evaluate(&self, properties: Properties<'_>, budget: usize) -> Option<bool> {
        let headers = properties.headers();
        Evaluation { selector: self, properties, headers, budget: Cell::new(budget), cache: OnceCell::new() }
            .truth(self)
    }
}

/// One evaluation of a selector against one message.
struct Evaluation<'a> {
    selector: &'a Expression,
    properties: Properties<'a>,
    headers: Table<'a>,
    budget: Cell<usize>,
    cache: OnceCell<Box<EvaluationCache<'a>>>,
}

/// What one evaluation has found out. Its size depends on the selector, and not on the message.
#[derive(Default)]
struct EvaluationCache<'a> {
    /// The value of each header that the selector names.
    headers: OnceCell<HashMap<&'a [u8], Option<Value<'a>>>>,
    /// By the address of the text, since hashing it would mean reading it again.
    numbers: RefCell<HashMap<*const [u8], Option<Number>>>,
    /// The result of each `LIKE`, by the address of its pattern.
    matches: RefCell<HashMap<*const LikePattern, bool>>,
}

impl<'a> Evaluation<'a> {
    fn truth(&self, expression: &'a Expression) -> Option<bool> {
        let number = |text| self.number(text);
        match expression {
            Expression::Compare(left, comparison, right) => {
                self.value(left)?.compare(*comparison, self.value(right)?, number)
            }
            Expression::Between(operands) => {
                let [value, least, most] = &**operands;
                let value = self.value(value)?;
                let bounds = [(Comparison::AtLeast, least), (Comparison::AtMost, most)];
                decided_by(false, bounds, |(comparison, bound)| value.compare(comparison, self.value(bound)?, number))
            }
            Expression::In(value, list) => {
                let value = self.value(value)?;
                decided_by(true, list, |item| value.compare(Comparison::Equal, self.value(item)?, number))
            }
            Expression::Like(value, pattern) => match self.value(value)? {
                Scalar::Text(text) if self.spend(pattern.cost(text)) => Some(pattern.matches(text)),
                Scalar::Text(text) => self.cached_match(value, text, pattern),
                _ => None,
            },
            Expression::IsNull(value) => Some(self.value(value).is_none()),
            Expression::Not(condition) => self.truth(condition).map(|truth| !truth),
            Expression::And(terms) => decided_by(false, terms, |term| self.truth(term)),
            Expression::Or(terms) => decided_by(true, terms, |term| self.truth(term)),
            Expression::Bool(truth) => Some(*truth),
            Expression::Header(name) => match self.header(name)? {
                Scalar::Bool(truth) => Some(truth),
                _ => None,
            },
            Expression::Null
            | Expression::Number(_)
            | Expression::Text(_)
            | Expression::Property(_)
            | Expression::Arithmetic(..) => None,
        }
    }

    #[inline]
    fn value(&self, expression: &'a Expression) -> Option<Scalar<'a>> {
        match expression {
            Expression::Number(number) => Some(Scalar::Number(*number)),
            Expression::Text(text) => Some(Scalar::Text(text)),
            Expression::Header(name) => self.header(name),
            Expression::Property(property) => Scalar::of(property_value(self.properties, *property)?),
            Expression::Arithmetic(first, steps) => self.calculate(first, steps).map(Scalar::Number),
            condition => self.truth(condition).map(Scalar::Bool),
        }
    }

    fn calculate(&self, first: &'a Expression, steps: &'a [(Operator, Expression)]) -> Option<Number> {
        let number = |operand| self.value(operand)?.as_number(|text| self.number(text));
        steps.iter().try_fold(number(first)?, |total, (operator, operand)| total.apply(*operator, number(operand)?))
    }

    #[inline]
    fn header(&self, name: &[u8]) -> Option<Scalar<'a>> {
        if self.spend(self.headers.as_bytes().len()) {
            Scalar::of(self.headers.get(name)?)
        } else {
            self.cached_header(name)
        }
    }

    fn number(&self, text: &'a [u8]) -> Option<Number> {
        if self.spend(text.len().saturating_mul(NUMBER_COST)) { Number::read(text) } else { self.cached_number(text) }
    }

    /// Takes `cost` from the budget, unless less than that is left.
    #[inline]
    fn spend(&self, cost: usize) -> bool {
        let Some(left) = self.budget.get().checked_sub(cost) else { return false };
        self.budget.set(left);
        true
    }

    fn cache(&self) -> &EvaluationCache<'a> {
        self.cache.get_or_init(Box::default)
    }

    /// Finds all the selector's headers in one pass.
    #[cold]
    fn cached_header(&self, name: &[u8]) -> Option<Scalar<'a>> {
        let headers = self.cache().headers.get_or_init(|| {
            let mut wanted = HashMap::default();
            self.selector.visit(&mut |expression| {
                if let Expression::Header(name) = expression {
                    wanted.insert(&**name, None);
                }
            });
            for (name, value) in self.headers.iter() {
                // Of two fields with one name, the first counts.
                if let Some(unset @ None) = wanted.get_mut(name) {
                    *unset = Some(value);
                }
            }
            wanted
        });
        Scalar::of((*headers.get(name)?)?)
    }

    #[cold]
    fn cached_number(&self, text: &'a [u8]) -> Option<Number> {
        *self.cache().numbers.borrow_mut().entry(text).or_insert_with(|| Number::read(text))
    }

    /// Matches `text`, the value of `operand`, in one pass against all the selector's patterns for the same header.
    #[cold]
    fn cached_match(&self, operand: &Expression, text: &[u8], pattern: &'a LikePattern) -> Option<bool> {
        let mut matches = self.cache().matches.borrow_mut();
        if !matches.contains_key(&ptr::from_ref(pattern)) {
            let patterns = match operand {
                Expression::Header(name) => self.selector.patterns_for_header(name),
                _ => vec![pattern],
            };
            let results = like::match_all(&patterns, text);
            matches.extend(patterns.into_iter().map(ptr::from_ref).zip(results));
        }
        matches.get(&ptr::from_ref(pattern)).copied()
    }
}

/// A property as JMS presents it.
pub(super) fn property_value(properties: Properties<'_>, property: Property) -> Option<Value<'_>> {
    match property {
        Property::Priority => Some(Value::U8(properties.priority().unwrap_or(DEFAULT_PRIORITY))),
        Property::Timestamp => properties.timestamp().map(Value::Timestamp),
        Property::DeliveryMode if properties.is_persistent() => Some(Value::text("PERSISTENT")),
        Property::DeliveryMode => Some(Value::text("NON_PERSISTENT")),
        text => properties.get(text).map(Value::Text),
    }
}

/// `OR` is decided by the first true term, and `AND` by the first false one. Failing that, unknown spreads.
#[inline]
fn decided_by<T>(
    decisive: bool,
    terms: impl IntoIterator<Item = T>,
    truth: impl Fn(T) -> Option<bool>,
) -> Option<bool> {
    let mut outcome = Some(!decisive);
    for term in terms {
        match truth(term) {
            Some(known) if known == decisive => return Some(decisive),
            Some(_) => {}
            None => outcome = None,
        }
    }
    outcome
}
