DROP DATABASE IF EXISTS shop;
CREATE DATABASE shop;
USE shop;
CREATE TABLE brands (id INT PRIMARY KEY, name VARCHAR(40));
CREATE TABLE products (
  id INT PRIMARY KEY, name VARCHAR(40), brand_id INT, category_id INT, status VARCHAR(10), stock INT,
  KEY (brand_id), KEY (category_id)
);
CREATE TABLE users (id BINARY(16) PRIMARY KEY, name VARCHAR(40), email VARCHAR(60) UNIQUE);
CREATE TABLE orders_0 (id INT PRIMARY KEY, state VARCHAR(40));
CREATE TABLE orders_1 LIKE orders_0;
CREATE TABLE visits (id INT PRIMARY KEY AUTO_INCREMENT, product_id INT, KEY (product_id));
