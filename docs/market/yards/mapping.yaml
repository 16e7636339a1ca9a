# Tables of two sellers are joined only on a declared key, and a CSV file declares none.
tables:
  Stock:
    references:
      PlantId: Plant.PlantId
