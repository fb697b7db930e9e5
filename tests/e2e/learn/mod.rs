mod check;
mod shop;
mod wordpress;
