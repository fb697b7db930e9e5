//! Tells whether a read was stale, without asking MySQL.
//!
//! An answer's score is the sum of some of its numbers, which writes only ever raise. So an answer has missed a
//! commit if it scores less than the right answer did once that commit had returned.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use super::workload::{CATEGORIES, CUSTOMERS, ORDERS, PAGE_LENGTH, PRODUCTS, Query, REVIEWS, Request, Write};

/// A read is stale if it misses a commit that returned more than this long before the read began.
pub const GRACE: Duration = Duration::from_millis(10);

/// A model of the shop, which is told of each commit as it returns.
pub struct Oracle {
    price: Vec<u32>,
    sold: Vec<u32>,
    /// The ids of each product's reviews, and of each customer's orders.
    reviews: Vec<Vec<u32>>,
    orders: Vec<Vec<u32>>,
    /// When the right answer to a request reached each score.
    history: HashMap<Request, Vec<(Instant, u64)>>,
}

impl Oracle {
    pub fn new() -> Self {
        let dealt =
            |ids, owners| (0..owners).map(|owner| (owner..ids).step_by(owners as usize).collect()).collect();
        Self {
            price: (0..PRODUCTS).map(|id| 1000 + id % 997).collect(),
            sold: (0..PRODUCTS).map(|id| id % 13).collect(),
            reviews: dealt(REVIEWS, PRODUCTS),
            orders: dealt(ORDERS, CUSTOMERS),
            history: HashMap::new(),
        }
    }

    pub fn commit(&mut self, write: Write, returned: Instant) {
        let affected: &[_] = match write {
            Write::Purchase { customer, product, .. } => {
                &[(Query::Product, product), (Query::BestSellers, product), (Query::Orders, customer)]
            }
            Write::Review { product, .. } => &[(Query::Reviews, product), (Query::Rating, product)],
            Write::PriceRise { product } => {
                &[(Query::Product, product), (Query::Page, product), (Query::Prices, product)]
            }
        };
        let requests = affected.iter().map(|&(query, subject)| Request::about(query, subject));
        let before = Vec::from_iter(requests.map(|request| (request, self.score(request))));
        match write {
            Write::Purchase { order, customer, product } => {
                self.sold[product as usize] += 1;
                self.orders[customer as usize].push(order);
            }
            Write::Review { review, product, .. } => self.reviews[product as usize].push(review),
            Write::PriceRise { product } => self.price[product as usize] += 1,
        }
        for (request, old_score) in before {
            let score = self.score(request);
            self.history.entry(request).or_default().extend((score > old_score).then_some((returned, score)));
        }
    }

    /// That of the right answer now.
    pub fn score(&self, Request { query, id, offset }: Request) -> u64 {
        let id = id as usize;
        let in_category =
            |column: &[u32]| Vec::from_iter(column[id..].iter().step_by(CATEGORIES as usize).copied());
        let top_ten = |mut numbers: Vec<u32>| {
            numbers.sort_unstable();
            numbers.split_off(numbers.len().saturating_sub(10))
        };
        let numbers = match query {
            Query::Product => vec![self.price[id], self.sold[id]],
            Query::Reviews => top_ten(self.reviews[id].clone()),
            Query::Rating => vec![self.reviews[id].len() as u32],
            Query::Page => {
                in_category(&self.price)[offset.unwrap_or(0) as usize..][..PAGE_LENGTH as usize].into()
            }
            Query::BestSellers => top_ten(in_category(&self.sold)),
            Query::Prices => in_category(&self.price),
            Query::Orders => top_ten(self.orders[id].clone()),
        };
        numbers.into_iter().map(u64::from).sum()
    }

    /// Whether a read that began then, and got an answer with this score, was stale.
    pub fn is_stale(&self, request: Request, began: Instant, score: u64) -> bool {
        let history = self.history.get(&request).map_or(&[][..], Vec::as_slice);
        let first_missed = history.get(history.partition_point(|(_, reached)| *reached <= score));
        first_missed.is_some_and(|(returned, _)| *returned + GRACE < began)
    }

    /// The requests whose answers a write may have changed.
    pub fn written(&self) -> Vec<Request> {
        self.history.keys().copied().collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_read_is_stale_once_the_commit_that_it_misses_is_past_the_grace() {
        let (mut oracle, page, now) = (Oracle::new(), Request::about(Query::Page, 2345), Instant::now());
        let old = oracle.score(page);
        oracle.commit(Write::PriceRise { product: 2345 }, now);
        let reads = [(GRACE, old), (GRACE * 2, old), (GRACE * 2, old + 1)];
        assert_eq!(
            reads.map(|(later, score)| oracle.is_stale(page, now + later, score)),
            [false, true, false]
        );
    }
}
