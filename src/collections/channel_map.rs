//! A connection's channels by number. Most connections have one, which takes no allocation.

use smallvec::SmallVec;

#[derive(Debug)]
pub struct ChannelMap<T>(SmallVec<[(u16, T); 1]>);

impl<T> Default for ChannelMap<T> {
    fn default() -> Self {
        Self(SmallVec::new())
    }
}

impl<T> ChannelMap<T> {
    pub fn len(&self) -> usize {
        self.0.len()
    }

    #[inline]
    fn find(&self, number: u16) -> Result<usize, usize> {
        self.0.binary_search_by_key(&number, |(number, _)| *number)
    }

    #[inline]
    pub fn get(&self, number: u16) -> Option<&T> {
        self.find(number).ok().map(|index| &self.0[index].1)
    }

    #[inline]
    pub fn get_mut(&mut self, number: u16) -> Option<&mut T> {
        self.find(number).ok().map(|index| &mut self.0[index].1)
    }

    pub fn get_or_insert_with(&mut self, number: u16, make: impl FnOnce() -> T) -> &mut T {
        let index = self.find(number).unwrap_or_else(|index| {
            self.0.insert(index, (number, make()));
            index
        });
        &mut self.0[index].1
    }

    /// Replaces any value that the channel has.
    pub fn insert(&mut self, number: u16, value: T) -> &mut T {
        self.remove(number);
        self.get_or_insert_with(number, || value)
    }

    pub fn remove(&mut self, number: u16) -> Option<T> {
        self.find(number).ok().map(|index| self.0.remove(index).1)
    }

    /// In order of number, as are the other iterators.
    pub fn iter(&self) -> impl Iterator<Item = (u16, &T)> {
        self.0.iter().map(|(number, value)| (*number, value))
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = (u16, &mut T)> {
        self.0.iter_mut().map(|(number, value)| (*number, value))
    }

    pub fn values(&self) -> impl Iterator<Item = &T> {
        self.0.iter().map(|(_, value)| value)
    }

    pub fn drain(&mut self) -> impl Iterator<Item = T> {
        self.0.drain(..).map(|(_, value)| value)
    }
}
