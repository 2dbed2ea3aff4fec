openapi: 3.1.0
info:
  title: Open-Meteo
  version: v1
  description: >-
    Weather for any place. Turn a place's name into coordinates with find_place, then ask for only the variables
    that you need. Times are local to the place. weather_code is 0 clear, 1-3 cloudier, 45-48 fog,
    51-57 drizzle, 61-67 rain, 71-77 snow, 80-82 showers, 85-86 snow showers, 95-99 thunderstorm.
servers: [{url: "https://api.open-meteo.com"}]
paths:
  /v1/search:
    servers: [{url: "https://geocoding-api.open-meteo.com"}]
    get:
      operationId: find_place
      summary: Find the latitude, longitude and time zone of a city or postal code.
      parameters:
        - {name: name, in: query, required: true, description: "The name alone, such as Berlin.", schema: {type: string}}
        - {name: countryCode, in: query, description: "Such as DE.", schema: {type: string}}
        - {name: count, in: query, schema: {type: integer, minimum: 1, maximum: 100}}
        - {name: language, in: query, description: "Such as en.", schema: {type: string}}
  /v1/forecast:
    get:
      operationId: get_weather
      x-longrein-prepare: open_meteo.weather_query
      summary: Get the current weather, or a forecast by hour or day.
      parameters:
        - &latitude {name: latitude, in: query, required: true, schema: {type: number, minimum: -90, maximum: 90}}
        - &longitude {name: longitude, in: query, required: true, schema: {type: number, minimum: -180, maximum: 180}}
        - name: current
          in: query
          explode: false
          schema:
            type: array
            items:
              type: string
              enum: [temperature_2m, apparent_temperature, relative_humidity_2m, precipitation, weather_code,
                cloud_cover, wind_speed_10m, wind_direction_10m, wind_gusts_10m, pressure_msl, is_day]
        - name: hourly
          in: query
          explode: false
          schema:
            type: array
            items:
              type: string
              enum: [temperature_2m, apparent_temperature, relative_humidity_2m, precipitation_probability,
                precipitation, snowfall, weather_code, cloud_cover, visibility, wind_speed_10m, wind_gusts_10m]
        - name: daily
          in: query
          explode: false
          schema:
            type: array
            items:
              type: string
              enum: [weather_code, temperature_2m_max, temperature_2m_min, precipitation_sum, snowfall_sum,
                precipitation_probability_max, wind_speed_10m_max, uv_index_max, sunrise, sunset]
        - &timezone {name: timezone, in: query, description: "If not the place's own.", schema: {type: string}}
        - {name: forecast_days, in: query, description: "7 by default.", schema: {type: integer, minimum: 1, maximum: 16}}
        - {name: past_days, in: query, schema: {type: integer, minimum: 0, maximum: 92}}
        - &temperature {name: temperature_unit, in: query, schema: {type: string, enum: [celsius, fahrenheit]}}
        - &wind {name: wind_speed_unit, in: query, schema: {type: string, enum: [kmh, ms, mph, kn]}}
        - &rain {name: precipitation_unit, in: query, schema: {type: string, enum: [mm, inch]}}
  /v1/archive:
    servers: [{url: "https://archive-api.open-meteo.com"}]
    get:
      operationId: get_past_weather
      x-longrein-prepare: open_meteo.in_local_time
      summary: Get the daily weather of past dates, back to 1940.
      parameters:
        - *latitude
        - *longitude
        - {name: start_date, in: query, required: true, schema: {type: string, format: date}}
        - {name: end_date, in: query, required: true, schema: {type: string, format: date}}
        - name: daily
          in: query
          required: true
          explode: false
          schema:
            type: array
            items:
              type: string
              enum: [weather_code, temperature_2m_max, temperature_2m_min, temperature_2m_mean, precipitation_sum,
                snowfall_sum, wind_speed_10m_max, sunshine_duration]
        - *timezone
        - *temperature
        - *wind
        - *rain
  /v1/air-quality:
    servers: [{url: "https://air-quality-api.open-meteo.com"}]
    get:
      operationId: get_air_quality
      x-longrein-prepare: open_meteo.in_local_time
      summary: Get air quality and pollen (Europe only), now or by hour. Give current or hourly.
      parameters:
        - *latitude
        - *longitude
        - name: current
          in: query
          explode: false
          schema: &pollutants
            type: array
            items:
              type: string
              enum: [european_aqi, us_aqi, pm2_5, pm10, ozone, nitrogen_dioxide, uv_index, birch_pollen, grass_pollen]
        - {name: hourly, in: query, explode: false, schema: *pollutants}
        - {name: forecast_days, in: query, schema: {type: integer, minimum: 1, maximum: 7}}
        - *timezone
