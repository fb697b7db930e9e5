package dev.unstale.sample;

import java.math.BigDecimal;
import java.util.List;
import org.springframework.http.ResponseEntity;
import org.springframework.web.bind.annotation.GetMapping;
import org.springframework.web.bind.annotation.PathVariable;
import org.springframework.web.bind.annotation.PutMapping;
import org.springframework.web.bind.annotation.RestController;

/** The shop's HTTP interface. */
@RestController
public class Pages {
  private final Catalog catalog;

  public Pages(Catalog catalog) {
    this.catalog = catalog;
  }

  @GetMapping("/products/{id}")
  public ResponseEntity<Product.View> product(@PathVariable long id) {
    return ResponseEntity.of(catalog.product(id));
  }

  @GetMapping("/brands/{id}/products")
  public List<Product.View> productsOf(@PathVariable long id) {
    return catalog.productsOf(id);
  }

  /** Writes, and then reads through the cache. */
  @PutMapping("/products/{id}/price/{price}")
  public ResponseEntity<Product.View> setPrice(
      @PathVariable long id, @PathVariable BigDecimal price) {
    catalog.setPrice(id, price);
    return product(id);
  }
}
