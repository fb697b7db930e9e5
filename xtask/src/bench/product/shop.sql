-- `numbers` counts from 0. What `Oracle::new` knows of these rows must stay true.
CREATE TABLE brands (id INT PRIMARY KEY, name VARCHAR(40) NOT NULL);
CREATE TABLE customers (id INT PRIMARY KEY, name VARCHAR(40) NOT NULL, email VARCHAR(80) NOT NULL);
CREATE TABLE products (
  id INT PRIMARY KEY, category_id INT NOT NULL, brand_id INT NOT NULL, name VARCHAR(80) NOT NULL,
  description TEXT NOT NULL, price INT NOT NULL, sold INT NOT NULL);
CREATE TABLE reviews (
  id INT PRIMARY KEY, product_id INT NOT NULL, customer_id INT NOT NULL, stars TINYINT NOT NULL, body TEXT NOT NULL);
CREATE TABLE orders (id INT PRIMARY KEY, customer_id INT NOT NULL, product_id INT NOT NULL);

INSERT INTO brands SELECT n, CONCAT('Brand ', n) FROM numbers WHERE n < 500;
INSERT INTO customers SELECT n, CONCAT('Customer ', n), CONCAT(n, '@example.com') FROM numbers WHERE n < @customers;
INSERT INTO products
  SELECT n, n % @categories, CRC32(n) % 500, CONCAT('Product ', n), REPEAT(MD5(n), 8), 1000 + n % 997, n % 13
  FROM numbers WHERE n < @products;
INSERT INTO reviews
  SELECT n, n % @products, CRC32(n) % @customers, 1 + CRC32(n) % 5, REPEAT(MD5(n), 4) FROM numbers WHERE n < @reviews;
INSERT INTO orders SELECT n, n % @customers, CRC32(n) % @products FROM numbers WHERE n < @orders;

-- Each query has the index that suits it best.
ALTER TABLE products ADD KEY (category_id), ADD KEY (category_id, sold), ADD KEY (category_id, price), ADD KEY (brand_id);
ALTER TABLE reviews ADD KEY (product_id), ADD KEY (customer_id);
ALTER TABLE orders ADD KEY (customer_id), ADD KEY (product_id);
ANALYZE TABLE brands, customers, products, reviews, orders;
