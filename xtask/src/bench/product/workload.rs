//! A shop's tables, its reads and its writes.

use anyhow::Result;
use fastrand::Rng;
use xtask::servers::Sql;

pub const PRODUCTS: u32 = 50_000;
pub const CATEGORIES: u32 = 100;
pub const CUSTOMERS: u32 = 10_000;
pub const REVIEWS: u32 = 100_000;
pub const ORDERS: u32 = 50_000;
pub const PAGE_LENGTH: u32 = 20;

/// Creates the shop in this database, unseen by the binlog.
pub fn create(sql: &mut Sql, database: &str) -> Result<()> {
    sql.run(&format!(
        "SET sql_log_bin = 0, cte_max_recursion_depth = {REVIEWS}, @products = {PRODUCTS}, @categories = {CATEGORIES},
           @customers = {CUSTOMERS}, @reviews = {REVIEWS}, @orders = {ORDERS};
         DROP DATABASE IF EXISTS {database}; CREATE DATABASE {database}; USE {database};
         CREATE TEMPORARY TABLE numbers
           WITH RECURSIVE s (n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM s WHERE n + 1 < {REVIEWS}) SELECT n FROM s;
         {}",
        include_str!("shop.sql").trim_end().trim_end_matches(';')
    ))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Query {
    Product,
    Reviews,
    Rating,
    Page,
    BestSellers,
    Prices,
    Orders,
}

/// What the application knows of a query.
pub struct Definition {
    /// How many of 100 requests are for it.
    share: usize,
    pub key: &'static str,
    pub sql: &'static str,
    /// Those of its tables that are ever written.
    pub tables: &'static [&'static str],
    /// How many of its last columns add up to an answer's score.
    pub scored_columns: usize,
}

impl Query {
    pub const ALL: [Self; 7] = [
        Self::Product,
        Self::Reviews,
        Self::Rating,
        Self::Page,
        Self::BestSellers,
        Self::Prices,
        Self::Orders,
    ];

    #[rustfmt::skip]
    pub fn definition(self) -> Definition {
        let (share, key, tables, scored_columns, sql): (_, _, &[_], _, _) = match self {
            Self::Product => (30, "product:{id}", &["products"], 2,
                "SELECT name, description, price, sold FROM products WHERE id = :id"),
            Self::Reviews => (15, "reviews:{id}", &["reviews"], 1,
                "SELECT c.name, r.stars, r.body, r.id FROM reviews r JOIN customers c ON c.id = r.customer_id \
                 WHERE r.product_id = :id ORDER BY r.id DESC LIMIT 10"),
            Self::Rating => (15, "rating:{id}", &["reviews"], 1,
                "SELECT AVG(stars), COUNT(*) FROM reviews WHERE product_id = :id"),
            Self::Page => (20, "category:{id}:from:{offset}", &["products"], 1,
                "SELECT p.id, p.name, b.name, p.price FROM products p JOIN brands b ON b.id = p.brand_id \
                 WHERE p.category_id = :id ORDER BY p.id LIMIT :offset, 20"),
            Self::BestSellers => (10, "best:{id}", &["products"], 1,
                "SELECT id, name, sold FROM products WHERE category_id = :id ORDER BY sold DESC, id DESC LIMIT 10"),
            Self::Prices => (5, "prices:{id}", &["products"], 1,
                "SELECT COUNT(*), MIN(price), MAX(price), SUM(price) FROM products WHERE category_id = :id"),
            Self::Orders => (5, "orders:{id}", &["orders", "products"], 1,
                "SELECT p.name, o.id FROM orders o JOIN products p ON p.id = o.product_id \
                 WHERE o.customer_id = :id ORDER BY o.id DESC LIMIT 10"),
        };
        Definition { share, key, sql, tables, scored_columns }
    }
}

/// One query with its parameters, and so one key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Request {
    pub query: Query,
    /// Of a product, a category or a customer.
    pub id: u32,
    pub offset: Option<u32>,
}

impl Request {
    pub fn draw(rng: &mut Rng) -> Self {
        let mut shares =
            Query::ALL.into_iter().flat_map(|query| std::iter::repeat_n(query, query.definition().share));
        let query = shares.nth(rng.usize(..100)).expect("the shares add up to 100");
        Self::about(query, skewed(rng, if query == Query::Orders { CUSTOMERS } else { PRODUCTS }))
    }

    /// The request that shows this product, or this customer's orders.
    pub fn about(query: Query, subject: u32) -> Self {
        let is_by_category = matches!(query, Query::Page | Query::BestSellers | Query::Prices);
        let offset = (query == Query::Page).then_some(subject / CATEGORIES / PAGE_LENGTH * PAGE_LENGTH);
        Self { query, id: if is_by_category { subject % CATEGORIES } else { subject }, offset }
    }

    pub fn key(self) -> String {
        let key = self.query.definition().key.replace("{id}", &self.id.to_string());
        self.offset.map(|offset| key.replace("{offset}", &offset.to_string())).unwrap_or(key)
    }

    /// With a `?` for each parameter.
    pub fn sql(self) -> String {
        self.query.definition().sql.replace(":id", "?").replace(":offset", "?")
    }

    pub fn parameters(self) -> Vec<u32> {
        std::iter::once(self.id).chain(self.offset).collect()
    }
}

/// One transaction.
#[derive(Clone, Copy)]
pub enum Write {
    Purchase { order: u32, customer: u32, product: u32 },
    Review { review: u32, customer: u32, product: u32 },
    PriceRise { product: u32 },
}

impl Write {
    /// The write with this number. What is read most is also written most.
    pub fn nth(number: u32) -> Self {
        let mut rng = Rng::with_seed(Rng::with_seed(number.into()).u64(..));
        let (customer, product) = (skewed(&mut rng, CUSTOMERS), skewed(&mut rng, PRODUCTS));
        match rng.u32(..100) {
            ..70 => Self::Purchase { order: ORDERS + number, customer, product },
            70..80 => Self::Review { review: REVIEWS + number, customer, product },
            _ => Self::PriceRise { product },
        }
    }

    pub fn sql(self) -> String {
        match self {
            Self::Purchase { order, customer, product } => format!(
                "BEGIN; INSERT INTO orders VALUES ({order}, {customer}, {product});
                 UPDATE products SET sold = sold + 1 WHERE id = {product}; COMMIT"
            ),
            Self::Review { review, customer, product } => {
                format!(
                    "INSERT INTO reviews VALUES ({review}, {product}, {customer}, 4, REPEAT(MD5({review}), 4))"
                )
            }
            Self::PriceRise { product } => {
                format!("UPDATE products SET price = price + 1 WHERE id = {product}")
            }
        }
    }

    pub fn tables(self) -> &'static [&'static str] {
        match self {
            Self::Purchase { .. } => &["orders", "products"],
            Self::Review { .. } => &["reviews"],
            Self::PriceRise { .. } => &["products"],
        }
    }
}

/// A number below the count, by Zipf's law: the nth comes up about 1/n as often as the first.
fn skewed(rng: &mut Rng, count: u32) -> u32 {
    (f64::from(count + 1).powf(rng.f64()) as u32 - 1).min(count - 1)
}
