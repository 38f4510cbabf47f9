-- A plant nursery. The checks build it in memory for each query.
CREATE TABLE growers (grower_id INTEGER, grower TEXT, town TEXT);
INSERT INTO growers VALUES
  (1, 'Hazel Farm', 'Oakby'),
  (2, 'Two Brooks', 'St. Anns'),
  (3, 'Moor Edge', 'Oakby'),
  (4, 'Glasshouse Row', 'Penhallow');

CREATE TABLE plants (plant TEXT, kind TEXT, colour TEXT, price INTEGER, stock INTEGER, grower_id INTEGER);
INSERT INTO plants VALUES
  ('Lavender', 'herb', 'purple', 6, 40, 1),
  ('Rosemary', 'herb', 'blue', 5, 25, 1),
  ('Sweet Basil', 'herb', 'white', 3, 0, 4),
  ('Foxglove', 'flower', 'purple', 7, 18, 2),
  ('Sea Holly', 'flower', 'blue', 9, 12, 2),
  ('Marigold', 'flower', 'orange', 2, 60, 4),
  ('Silver Birch', 'tree', 'green', 45, 4, 3),
  ('Crab Apple', 'tree', 'pink', 38, 7, 3),
  ('Dog Rose', 'shrub', 'pink', 11, 15, 2),
  ('Witch Hazel', 'shrub', 'yellow', 24, 0, 1);
