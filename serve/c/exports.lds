{
  global: lode_*;
  local: *;
};
